"""A light profile of the whole run: each step's time, and samples of the Python stack.

The job's own thread only adds up a few numbers at each step. The sampler's thread does the rest.
"""

from __future__ import annotations

import contextlib
import heapq
import math
import time
from collections import defaultdict
from typing import Any

import torch

from ..core import state
from ..core.cores import own_cores
from ..core.patches import Patches
from ..core.spool import save
from .frames import is_in_audit, phase_of
from .loaders import Loaders
from .stack_table import StackTable, shown_frames
from .stacks import Stack, StackSampler
from .step_times import StepTimes
from .steps import StepFinder
from .window import Window

SLOWEST_STEPS = 5
MAX_STACKS = 50_000
OUTER_FRAMES = 8  # of a new stack, past that
FIRST_SAVE_S = 15
MAX_BETWEEN_SAVES_S = 300

# A step that stalls in the model makes the run profile start over, unless that keeps happening.
MIN_STALL_S = 0.4
STALL_IN_STEPS = 20
MAX_STALLS = 2
MAX_STARTING_OVER_S = 20
MIN_STEPS_TO_REPLACE = 8

_Sample = tuple[Stack, str, float]  # the middle one is a phase that the stack does not show


class RunProfile:
    def __init__(self, stem: str, finder: StepFinder, loaders: Loaders, window: Window) -> None:
        """It begins now, on the thread that takes the steps."""
        self._stem, self._finder, self._loaders, self._window = stem, finder, loaders, window
        self.is_open = True
        self.may_start_over = not state.is_distributed()  # ranks must all count the same steps
        self._in_step: list[_Sample] = []
        self._evaluated: tuple[int, int] | None = None  # a model's id, and the first sample
        self._begin()
        self._min_saved_steps = 1
        self._first_time_s, self._usual_s, self._stalls = 0.0, math.inf, 0
        self._step_s = self._start_s = time.perf_counter()
        self._audit_s = state.audit_s
        self._next_save_s = self._start_s + FIRST_SAVE_S
        self._patches = Patches()
        self._patches.before(torch.nn.Module, "train", self._note_mode)
        self._sampler = StackSampler(self._note_sample)

    def step(self, number: int) -> None:
        now_s = time.perf_counter()
        seconds, self._step_s = now_s - self._step_s, now_s
        samples, self._in_step, self._evaluated = self._in_step, [], None
        if audit_s := state.audit_s - self._audit_s:
            self._audit_s = state.audit_s
            seconds = max(0.0, seconds - audit_s)
            samples = _without_audits(samples, seconds)
        if self.may_start_over and self._was_first_time(seconds, samples):
            self._start_over(seconds)
            return
        self._last_counts = self._counts()
        self.times.add(seconds)
        for stack, phase, sample_s in samples:
            is_full = len(self._seconds) > MAX_STACKS and (stack, phase) not in self._seconds
            key = (
                (stack[-2 * OUTER_FRAMES :], phase or phase_of(stack))
                if is_full
                else (stack, phase)
            )
            self._seconds[key] += sample_s
        push = heapq.heappush if len(self._slowest) < SLOWEST_STEPS else heapq.heappushpop
        push(self._slowest, (seconds, number, samples))

    def skip_step(self) -> None:
        """Leaves out the one that has just ended."""
        self._step_s, self._audit_s = time.perf_counter(), state.audit_s
        self._in_step, self._evaluated = [], None
        now = self._counts()
        self._first_counts: tuple[int, ...] = tuple(
            first + count - last
            for first, count, last in zip(self._first_counts, now, self._last_counts)
        )
        self._last_counts = now

    def is_evaluating(self) -> bool:
        return self._evaluated is not None

    def close(self) -> None:
        self.is_open = False
        self._sampler.stop()
        self._patches.undo()

    def steps_per_epoch(self) -> float:
        """0 if no loader with a length feeds the steps."""
        batches = self._last_counts[2] - self._first_counts[2]
        main = self._loaders.main
        return main.length * self.times.count / batches if main and batches else 0

    def save(self) -> None:
        times = self.times  # which the job's thread may replace meanwhile
        if times.count >= self._min_saved_steps:
            save("account", self._as_json(times), self._stem)

    def _begin(self) -> None:
        self.times = StepTimes()
        self._seconds: dict[tuple[Stack, str], float] = defaultdict(float)
        self._slowest: list[tuple[float, int, list[_Sample]]] = []
        self._first_counts = self._last_counts = self._counts()

    def _was_first_time(self, seconds: float, samples: list[_Sample]) -> bool:
        """Work for a new shape is done once, and would weigh far too much in a short run."""
        if self.times.count:
            self._usual_s = self.times.total_s / self.times.count
        is_long = seconds > max(MIN_STALL_S, STALL_IN_STEPS * self._usual_s)
        if not is_long or self._stalls == MAX_STALLS:
            return False
        phases = {"forward", "backward", "compile"}
        # An evaluation's first shapes come just after an epoch's last short batch.
        if self.times.count == 0 and self._stalls:
            phases.add("evaluation")
        stalled_s = sum(s for stack, noted, s in samples if (noted or phase_of(stack)) in phases)
        is_stall = 2 * stalled_s > seconds
        self._stalls += is_stall
        return is_stall

    def _start_over(self, lost_s: float) -> None:
        self._first_time_s += lost_s
        if self.times.count >= MIN_STEPS_TO_REPLACE:  # it stands if the job ends soon
            self.save()
            self._min_saved_steps = MIN_STEPS_TO_REPLACE
        self._begin()
        self._step_s = time.perf_counter()
        self.may_start_over = self._step_s - self._start_s < MAX_STARTING_OVER_S

    def _counts(self) -> tuple[int, ...]:
        main, finder = self._loaders.main, self._finder
        batches, starts = (main.batches, main.starts) if main else (0, 0)
        return finder.backward_passes, finder.updates, batches, starts

    def _note_sample(self, stack: Stack, seconds: float) -> None:
        self._in_step.append((stack, "epoch" if self._loaders.is_starting else "", seconds))
        now_s = time.perf_counter()
        if now_s > self._next_save_s:  # a job that is killed runs no exit handler
            self._next_save_s = now_s + min(MAX_BETWEEN_SAVES_S, now_s - self._start_s)
            with contextlib.suppress(OSError):
                self.save()

    def _note_mode(self, module: torch.nn.Module, mode: bool = True) -> None:
        """An evaluation lasts from a model's eval() to its train(), with no step between."""
        if not mode and self._evaluated is None:
            self._evaluated = id(module), len(self._in_step)
        elif mode and self._evaluated is not None and self._evaluated[0] == id(module):
            first, self._evaluated = self._evaluated[1], None
            for place, (stack, _, seconds) in enumerate(self._in_step[first:], first):
                if phase_of(stack) not in ("checkpoint", "compile"):
                    self._in_step[place] = stack, "evaluation", seconds

    def _as_json(self, times: StepTimes) -> dict[str, Any]:
        table = StackTable()
        for (stack, phase), seconds in dict(self._seconds).items():
            is_profiled = not phase and self._window.lines.has_seen(stack)
            table.add(stack, seconds, phase or phase_of(stack), is_profiled)
        slowest = [_explain(*step, table) for step in sorted(self._slowest, reverse=True)]
        steps = times.count
        passes, updates, batches, starts = (
            last - first for first, last in zip(self._first_counts, self._last_counts)
        )
        run_profile = {
            **times.as_json(),
            "backward_passes": passes / steps,
            "updates": updates / steps,
            "first_time_ms": 1e3 * self._first_time_s,
            "cudnn_benchmark": int(torch.backends.cudnn.benchmark),
            "slowest": slowest,
            **table.as_json(),
        }
        if main := self._loaders.main:
            run_profile["loader"] = {
                "workers": main.workers,
                "batches": batches / steps,
                "steps_per_epoch": self.steps_per_epoch(),
                "epoch_ends": starts,
                "is_array": int(main.is_array),
                "is_batched": int(main.is_batched),
                "is_iterable": int(main.is_iterable),
                "cores": own_cores(),
                **main.worker_notes(),
            }
        return run_profile


def _without_audits(samples: list[_Sample], step_s: float) -> list[_Sample]:
    """A sample stands for all the time since the one before, so the rest may still hold some."""
    kept = [sample for sample in samples if not is_in_audit(sample[0])]
    sampled_s = sum(seconds for _, _, seconds in kept)
    share = step_s / sampled_s if sampled_s > step_s else 1.0
    return [(stack, phase, share * seconds) for stack, phase, seconds in kept]


def _explain(seconds: float, number: int, samples: list[_Sample], table: StackTable) -> Any:
    """A slow step, with the frames that most of its largest phase lay under."""
    by_phase: dict[str, list[tuple[Any, float]]] = defaultdict(list)
    for stack, noted, sample_s in samples:
        by_phase["input" if noted == "epoch" else noted or phase_of(stack)].append(
            (shown_frames(stack), sample_s)
        )
    phase = max(by_phase, key=lambda name: sum(s for _, s in by_phase[name]), default="other")
    under: dict[Any, float] = defaultdict(float)
    for frames, sample_s in by_phase[phase]:
        for depth in range(len(frames) + 1):
            under[frames[:depth]] += sample_s
    most = max((frames for frames, s in under.items() if 2 * s > under[()]), key=len, default=())
    return {"step": number, "ms": 1e3 * seconds, "phase": phase, "frames": table.numbers_of(most)}
