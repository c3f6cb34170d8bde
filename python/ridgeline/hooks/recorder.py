"""Records a few steps of a PyTorch job, and times its real step with no profiler.

The plan is a generator that is resumed once for each step: warm up, time briefly, profile, and then
time at length. So a job of twenty steps gets a recording, and a longer one a steadier figure, with
the power limit in force. A job that generates is recorded again from its next prompt, if one comes.
"""

from __future__ import annotations

import os
import statistics
import sys
import time
import warnings
from collections.abc import Callable, Generator
from typing import Any

import torch

from .accesses import AccessLog
from .captures import captures
from .epochs import Epochs
from .passes import passes
from .spool import save
from .steps import StepFinder, is_distributed

WARM_UP_STEPS = 3
MOST_SETTLING_WINDOWS = 12
PROFILED_STEPS = 3
WINDOW_S = 0.3
WINDOWS = 5
SHORT_WINDOW_STEPS = 3
MOST_TOKENS_TO_A_PROMPT = 1024


def _compilations() -> int:
    utils: Any = sys.modules.get("torch._dynamo.utils")
    return 0 if utils is None else sum(utils.counters["frames"].values())


def _synchronized_seconds() -> float:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def _quietly(act: Callable[[], None]) -> None:
    """The profiler's warnings are about our use of it, and mean nothing to the user."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        act()


class Recorder:
    """Leaves STEM.trace and STEM.facts (see src/record/spool.h)."""

    def __init__(self, stem: str) -> None:
        self._stem = stem
        self._facts: dict[str, Any] = {"recorder": "torch"}
        self._has_trace = False
        self._epochs = Epochs()
        self._paused: tuple[float, int] | None = None  # the seconds and steps of such a stretch
        self._plan = self._run()
        self.steps = 0
        self.is_done = False

    def step(self) -> None:
        """Call at the same point of every step."""
        self.steps += 1
        self._epochs.step()
        try:
            next(self._plan)
        except StopIteration:
            self.is_done = True

    def close(self) -> bool:
        """Ends the recording wherever it is. True if there is one."""
        self._plan.close()
        self._save_facts(complete=True)
        return self._has_trace

    def _run(self) -> Generator[None, None, None]:
        for _ in range(WARM_UP_STEPS):
            yield
        step_s = yield from self._settle()
        with captures.marking_replays():
            yield from self._profile()
        if os.environ.get("RIDGELINE_TENSORS") and not _compilations():
            with AccessLog() as log:
                yield
            save("accesses", {"ops": log.ops}, self._stem)
        yield from self._time_at_length(step_s)
        if passes.generates and (yield from self._reach_prompt()):
            with captures.marking_replays():
                yield from self._profile(from_prompt=True)
            yield from self._time_at_length(self._facts["step_ms"] / 1e3)
        self._save_facts(complete=True)

    @staticmethod
    def _reach_prompt() -> Generator[None, None, bool]:
        for _ in range(MOST_TOKENS_TO_A_PROMPT):
            if passes.is_prompt:
                break
            yield
        return passes.is_prompt

    def _time_at_length(self, step_s: float) -> Generator[None, None, None]:
        if step_s >= 1 and not is_distributed():
            return
        # Ranks must all do the same, so they cannot choose a number of steps by their own clocks.
        steps = 5 if is_distributed() else max(2, round(WINDOW_S / step_s))
        # Until the clock has fallen, and loaders' queues are used up.
        yield from self._time(2 * steps)
        start_ns = time.time_ns()
        times_s: list[float] = []
        while len(times_s) < WINDOWS:
            times_s.append((yield from self._time(steps)))
            if len(times_s) > 1:
                self._note_times(times_s, start_ns)

    def _time(self, steps: int) -> Generator[None, None, float]:
        """The mean step. A stretch that meets a prompt, or a pause between epochs, is left out."""
        total_s, timed = 0.0, 0
        while timed < steps:
            period = passes.decodes_per_prompt or self._epochs.steps_each
            stretch = min(steps - timed, (period + 2) // 3 or steps)
            pauses, meets_prompt = self._epochs.pauses, passes.is_prompt
            start_s = _synchronized_seconds()
            for _ in range(stretch):
                yield
                meets_prompt |= passes.is_prompt
            spent_s = _synchronized_seconds() - start_s
            if self._epochs.pauses == pauses + 1:
                self._paused = spent_s, stretch
            if self._epochs.pauses == pauses and not meets_prompt:
                total_s, timed = total_s + spent_s, timed + stretch
        return total_s / steps

    def _settle(self) -> Generator[None, None, float]:
        """Times short windows until two in a row agree, with no compiling in them."""
        times_s: list[float] = []
        for _ in range(MOST_SETTLING_WINDOWS):
            compilations, start_ns = _compilations(), time.time_ns()
            times_s = [*times_s[-1:], (yield from self._time(SHORT_WINDOW_STEPS))]
            self._note_times(times_s, start_ns)
            if _compilations() != compilations:
                times_s = []
            elif len(times_s) == 2 and (is_distributed() or max(times_s) < 1.25 * min(times_s)):
                break
        return self._facts["step_ms"] / 1e3

    def _profile(self, *, from_prompt: bool = False) -> Generator[None, None, None]:
        if torch.autograd._profiler_enabled():
            raise RuntimeError("the job is running a profiler of its own")
        activities = [torch.profiler.ProfilerActivity.CPU]
        if torch.cuda.is_initialized():
            activities.append(torch.profiler.ProfilerActivity.CUDA)
        steps = PROFILED_STEPS + from_prompt
        schedule = torch.profiler.schedule(wait=0, warmup=1, active=steps, repeat=1)
        follows_memory = bool(os.environ.get("RIDGELINE_MEMORY"))
        profiler = torch.profiler.profile(
            activities=activities,
            schedule=schedule,
            record_shapes=True,
            on_trace_ready=self._save,
            profile_memory=follows_memory,
            with_stack=follows_memory,
        )
        _quietly(profiler.start)
        try:
            if not from_prompt:
                yield
            elif torch.cuda.is_initialized():
                torch.ones(1, device="cuda")  # a profile's first launch is slow
            _synchronized_seconds()  # or the trace opens on kernels with no launch
            _quietly(profiler.step)
            # Left attached, CUPTI slows every later launch. Asked any sooner, Kineto detaches it
            # from an earlier profile in the middle of this one.
            os.environ.setdefault("TEARDOWN_CUPTI", "1")
            for _ in range(steps):
                yield
                _quietly(profiler.step)
        finally:
            _quietly(profiler.stop)

    def _save(self, profiler: torch.profiler.profile) -> None:
        profiler.export_chrome_trace(f"{self._stem}.trace")
        self._has_trace = True
        captures.save(self._stem)
        if is_distributed():
            self._facts["rank"] = self._rank()
        if torch.cuda.is_initialized():
            device = torch.cuda.get_device_properties(torch.cuda.current_device())
            self._facts["uuid"] = str(getattr(device, "uuid", ""))
            self._facts["peak_allocated_bytes"] = torch.cuda.max_memory_allocated()
            self._facts["resident_bytes"] = torch.cuda.memory_allocated()
            self._facts["loading_peak_bytes"] = StepFinder.loading_peak_bytes
        self._save_facts(complete=False)

    def _note_times(self, times_s: list[float], start_ns: int) -> None:
        self._facts.update(
            step_ms=1e3 * statistics.mean(times_s),
            step_ms_low=1e3 * min(times_s),
            step_ms_high=1e3 * max(times_s),
            steady_from_ns=start_ns,
            steady_to_ns=time.time_ns(),
        )
        if self._paused:
            spent_s, steps = self._paused
            self._facts["epoch_pause_ms"] = max(0, 1e3 * spent_s - steps * self._facts["step_ms"])
            self._facts["steps_per_epoch"] = self._epochs.steps_each

    def _save_facts(self, *, complete: bool) -> None:
        if not self._has_trace or self._facts.get("complete"):
            return
        self._facts.update(complete=complete, decodes_per_prompt=passes.decodes_per_prompt or None)
        save("facts", self._facts, self._stem)

    @staticmethod
    def _rank() -> int | None:
        return torch.distributed.get_rank() if is_distributed() else None
