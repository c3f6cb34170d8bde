"""Times a job's steps with no profiler. Each generator is resumed once for each step."""

from __future__ import annotations

import statistics
import time
from collections.abc import Generator
from typing import Any

from ..core.state import compilations, is_distributed
from .clock import synchronized_job_seconds
from .passes import passes

MAX_SETTLING_WINDOWS = 12
MAX_SETTLING_S = 3  # steps that still differ after this long are simply unlike
SHORT_WINDOW_STEPS = 3
WINDOW_S = 0.3
WINDOWS = 5


def without_stall(times_s: list[float]) -> list[float]:
    """Drops one long window if the others agree, which they do not under a loader's bursts."""
    *others, longest = sorted(times_s)
    is_stall = len(others) > 2 and others[-1] < 1.05 * others[0] and longest > 1.15 * others[-1]
    return others if is_stall else times_s


class Stopwatch:
    def __init__(self, facts: dict[str, Any]) -> None:
        """Keeps the latest timing in `facts`, as the job may end at any step."""
        self._facts = facts
        self._in_model_s: list[float] = []  # for a step, in each stretch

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
        """The mean step. A stretch that meets a prompt is left out."""
        total_s, timed = 0.0, 0
        while timed < steps:
            stretch = min(steps - timed, (passes.decodes_per_prompt + 2) // 3 or steps)
            meets_prompt = passes.is_prompt
            start_s, in_model_s = synchronized_job_seconds(), passes.in_model_s
            for _ in range(stretch):
                yield
                meets_prompt |= passes.is_prompt
            spent_s = synchronized_job_seconds() - start_s
            if not meets_prompt:
                total_s, timed = total_s + spent_s, timed + stretch
                self._in_model_s.append((passes.in_model_s - in_model_s) / stretch)
        return total_s / steps

    def settle(self) -> Generator[None, None, float]:
        """Times short windows until two in a row agree, with no compiling in them."""
        times_s: list[float] = []
        for _ in range(MAX_SETTLING_WINDOWS):
            compiled, start_ns = compilations(), time.time_ns()
            times_s.append((yield from self._time(SHORT_WINDOW_STEPS)))
            last_s = times_s[-2:]
            self._note_times(last_s, start_ns)
            if compilations() != compiled:
                times_s = []
            elif is_distributed():  # ranks must all do the same, so their clocks cannot decide
                if len(last_s) == 2:
                    break
            elif SHORT_WINDOW_STEPS * sum(times_s) > MAX_SETTLING_S or (
                len(last_s) == 2 and max(last_s) < 1.25 * min(last_s)
            ):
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
