from __future__ import annotations

import time

import torch


class LastThird:
    """Prints the mean of the last third of a loop's steps."""

    def __init__(self, steps: int) -> None:
        self._left = steps
        self._timed = steps // 3
        self._start_s = 0.0

    def step(self) -> None:
        self._left -= 1
        if self._left not in (self._timed, 0):
            return
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        elapsed_s, self._start_s = time.perf_counter() - self._start_s, time.perf_counter()
        if self._left == 0:
            print(f"step_ms {1e3 * elapsed_s / self._timed:.3f}")
