"""When to audit: at growing intervals, and within a share of the job's time."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Iterator

import torch

from ..core import state

GROWTH = 1.5
GROWTH_UNDER_ROUNDING = 1.2  # whose harm comes and goes with the weights and the data
TIME_SHARE = 0.005  # of the run, for all audits together
WARM_SHARE = 0.2  # of the first audit's time, that the second is expected to take
ALLOWANCE_S = 2.0  # beyond that share, so that a job's first steps are well covered
LONGEST_INTERVAL_S = 60

allowance_s = ALLOWANCE_S
_epochs = 0  # passes that any loader has begun
_began_s = time.perf_counter()


def begin_epoch() -> None:
    global _epochs
    _epochs += 1


@contextlib.contextmanager
def _unobserved() -> Iterator[None]:
    """An audit's syncs and memory are not the job's."""
    if not (gpus := state.gpus()):
        yield
        return
    peaks_bytes = list(map(torch.cuda.max_memory_allocated, gpus))
    sync_mode = torch.cuda.get_sync_debug_mode()
    if sync_mode:
        torch.cuda.set_sync_debug_mode(0)
    try:
        yield
    finally:
        if sync_mode:
            torch.cuda.set_sync_debug_mode(sync_mode)
        for gpu, peak_bytes in zip(gpus, peaks_bytes):
            if torch.cuda.max_memory_allocated(gpu) > peak_bytes:
                torch.cuda.reset_peak_memory_stats(gpu)


class Schedule:
    """For one kind of call. By default its audits fall on calls 1, 2, 3, 5, 8, 12 and so on."""

    def __init__(self, growth: float = GROWTH) -> None:
        self._growth = growth
        self.calls = 0
        self._next_call = 1
        self._is_urgent = True
        self._epoch = _epochs
        self._last_s = self._cost_s = 0.0

    def is_due(self) -> bool:
        """Counts a call. An urgent audit, such as the first, is due whatever it costs."""
        self.calls += 1
        if self._is_urgent:
            return True
        now_s = time.perf_counter()
        is_wanted = (
            self.calls >= self._next_call
            or self._epoch != _epochs
            or now_s > self._last_s + LONGEST_INTERVAL_S
        )
        return (
            is_wanted
            and state.audit_s + self._cost_s <= allowance_s + TIME_SHARE * (now_s - _began_s)
            and not torch.autograd._profiler_enabled()  # a profile should show the usual step
        )

    def hurry(self) -> None:
        """The evidence is missing, or in doubt."""
        self._is_urgent = True

    @contextlib.contextmanager
    def auditing(self) -> Iterator[None]:
        is_first, self._is_urgent = self.calls == 1, False
        compilations, start_s = state.compilations(), state.synchronized_seconds()
        try:
            with _unobserved():
                yield
        finally:
            self._last_s = state.synchronized_seconds()
            self._next_call, self._epoch = math.ceil(self._growth * self.calls), _epochs
            # The first call would have loaded its kernels and compiled in any case.
            if state.compilations() == compilations:
                self._cost_s = (self._last_s - start_s) * (WARM_SHARE if is_first else 1)
                state.audit_s += 0 if is_first else self._cost_s
