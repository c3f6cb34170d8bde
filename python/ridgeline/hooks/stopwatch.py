"""Times a job's steps with no profiler. Each generator is resumed once for each step."""

from __future__ import annotations

import statistics
import sys
import time
from collections.abc import Generator
from typing import Any

import torch

from .epochs import Epochs
from .passes import passes
from .steps import is_distributed

MOST_SETTLING_WINDOWS = 12
SHORT_WINDOW_STEPS = 3
WINDOW_S = 0.3
WINDOWS = 5


def compilations() -> int:
    utils: Any = sys.modules.get("torch._dynamo.utils")
    return 0 if utils is None else sum(utils.counters["frames"].values())


def synchronized_seconds() -> float:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def without_stall(times_s: list[float]) -> list[float]:
    """Drops one long window if the others agree, which they do not under a loader's bursts."""
    *others, longest = sorted(times_s)
    is_stall = len(others) > 2 and others[-1] < 1.05 * others[0] and longest > 1.15 * others[-1]
    return others if is_stall else times_s


class Stopwatch:
    def __init__(self, facts: dict[str, Any]) -> None:
        """Keeps the latest timing in `facts`, as the job may end at any step."""
        self._facts = facts
        self._epochs = Epochs()
        self._in_model_s: list[float] = []  # for a step, in each stretch
        self._paused: tuple[float, int] | None = None  # the seconds and steps of such a stretch

    def step(self) -> None:
        self._epochs.step()

    def time_at_length(self) -> Generator[None, None, None]:
        step_s = self._facts["step_ms"] / 1e3
        if step_s >= 1 and not is_distributed():
            return
        # Ranks must all do the same, so they cannot choose a number of steps by their own clocks.
        steps = 5 if is_distributed() else max(2, round(WINDOW_S / step_s))
        # Until the clock has fallen, and loaders' queues are used up.
        yield from self._time(2 * steps)
        self._in_model_s.clear()
        start_ns = time.time_ns()
        times_s: list[float] = []
        while len(times_s) < WINDOWS:
            times_s.append((yield from self._time(steps)))
            if len(times_s) > 1:
                self._note_times(without_stall(times_s), start_ns)

    def _time(self, steps: int) -> Generator[None, None, float]:
        """The mean step. A stretch that meets a prompt, or a pause between epochs, is left out."""
        total_s, timed = 0.0, 0
        while timed < steps:
            period = passes.decodes_per_prompt or self._epochs.steps_each
            stretch = min(steps - timed, (period + 2) // 3 or steps)
            pauses, meets_prompt = self._epochs.pauses, passes.is_prompt
            start_s, in_model_s = synchronized_seconds(), passes.in_model_s
            for _ in range(stretch):
                yield
                meets_prompt |= passes.is_prompt
            spent_s = synchronized_seconds() - start_s
            if self._epochs.pauses == pauses + 1:
                self._paused = spent_s, stretch
            if self._epochs.pauses == pauses and not meets_prompt:
                total_s, timed = total_s + spent_s, timed + stretch
                self._in_model_s.append((passes.in_model_s - in_model_s) / stretch)
        return total_s / steps

    def settle(self) -> Generator[None, None, float]:
        """Times short windows until two in a row agree, with no compiling in them."""
        times_s: list[float] = []
        for _ in range(MOST_SETTLING_WINDOWS):
            compiled, start_ns = compilations(), time.time_ns()
            times_s = [*times_s[-1:], (yield from self._time(SHORT_WINDOW_STEPS))]
            self._note_times(times_s, start_ns)
            if compilations() != compiled:
                times_s, self._paused = [], None
            elif len(times_s) == 2 and (is_distributed() or max(times_s) < 1.25 * min(times_s)):
                break
        return self._facts["step_ms"] / 1e3

    def _note_times(self, times_s: list[float], start_ns: int) -> None:
        self._facts.update(
            step_ms=1e3 * statistics.mean(times_s),
            step_ms_low=1e3 * min(times_s),
            step_ms_high=1e3 * max(times_s),
            steady_from_ns=start_ns,
            steady_to_ns=time.time_ns(),
        )
        if passes.generates:
            self._facts["model_call_ms"] = 1e3 * statistics.median(self._in_model_s)
        if self._paused:
            spent_s, steps = self._paused
            self._facts["epoch_pause_ms"] = max(0, 1e3 * spent_s - steps * self._facts["step_ms"])
            self._facts["steps_per_epoch"] = self._epochs.steps_each
