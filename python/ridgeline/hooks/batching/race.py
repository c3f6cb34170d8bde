"""Tells whether making batches in the main process loses to workers.

They would cost the job next to nothing for as long as they keep up with it.
"""

from __future__ import annotations

import contextlib
import math
import statistics
import time
from collections.abc import Iterator

JUDGED_BATCHES = 24
HANDOVER_S = 0.0015  # of a worker's batch, with its copy to the GPU
MIN_LOST_SHARE = 0.03  # of a step


class Race:
    def __init__(self) -> None:
        self.batches = 0
        self._plain_s = math.inf  # for a batch
        self._work_s = self._batch_s = 0.0  # since the last batch, and the clock then
        self._recent: list[tuple[float, float]] = []  # each step's time, and our work in it

    def note_plain_batch(self, seconds: float) -> None:
        self._plain_s = min(self._plain_s, seconds)

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        start_s = time.perf_counter()
        yield
        self._work_s += time.perf_counter() - start_s

    def is_lost(self, workers: int) -> bool:
        """Counts a batch."""
        self.batches += 1
        now_s = time.perf_counter()
        self._recent.append((now_s - self._batch_s, self._work_s))
        self._batch_s, self._work_s = now_s, 0.0
        if len(self._recent) < JUDGED_BATCHES:
            return False
        step_s, work_s = map(statistics.median, zip(*self._recent))
        self._recent.clear()
        if self.batches == JUDGED_BATCHES:  # the first steps are captured, audited and profiled
            return False
        with_workers_s = max(step_s - work_s + HANDOVER_S, self._plain_s / workers)
        return with_workers_s < (1 - MIN_LOST_SHARE) * step_s
