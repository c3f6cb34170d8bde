"""The times of any number of steps, in bounded memory."""

from __future__ import annotations

import statistics
from array import array
from typing import Any

MAX_KEPT = 100_000
BLOCKS = 8
MAX_STRETCHES = 256


class StepTimes:
    def __init__(self) -> None:
        self.count = 0
        self.total_s = self.longest_s = 0.0
        self._kept_s = array("f")
        self._stride = 1
        self._stretches: list[list[float]] = []  # of equally many steps: their total and longest
        self._stretch_steps = 1

    def add(self, seconds: float) -> None:
        self._add_to_stretch(seconds)
        self.count += 1
        self.total_s += seconds
        self.longest_s = max(self.longest_s, seconds)
        if self.count % self._stride == 0:
            self._kept_s.append(seconds)
            if len(self._kept_s) == MAX_KEPT:
                # A prime, so as not to fall in step with logging every so many steps.
                self._kept_s, self._stride = self._kept_s[::7], self._stride * 7

    def _add_to_stretch(self, seconds: float) -> None:
        if self.count == MAX_STRETCHES * self._stretch_steps:
            pairs = zip(self._stretches[::2], self._stretches[1::2])
            self._stretches = [[a[0] + b[0], max(a[1], b[1])] for a, b in pairs]
            self._stretch_steps *= 2
        if self.count % self._stretch_steps == 0:
            self._stretches.append([0.0, 0.0])
        last = self._stretches[-1]
        last[:] = last[0] + seconds, max(last[1], seconds)

    def as_json(self) -> dict[str, Any]:
        whole = self._stretches[: self.count // self._stretch_steps]
        kept_s = self._kept_s[:]
        ordered_s = sorted(kept_s)
        p99_s = ordered_s[min(len(kept_s) - 1, int(0.99 * len(kept_s)))]
        # Speed drifts, so the mean is as uncertain as stretches of the run differ. A rare pause
        # would fall in only one of them, and is no drift.
        size = max(1, len(kept_s) // BLOCKS)
        blocks = [kept_s[at : at + size] for at in range(0, len(kept_s) - size + 1, size)]
        means_s = [statistics.fmean(min(s, p99_s) for s in block) for block in blocks]
        spread_s = 2 * statistics.pstdev(means_s) / len(means_s) ** 0.5
        return {
            "steps": self.count,
            "mean_ms": 1e3 * self.total_s / self.count,
            "spread_ms": 1e3 * spread_s,
            "median_ms": 1e3 * statistics.median(ordered_s),
            "p99_ms": 1e3 * p99_s,
            "series": {
                "steps_each": self._stretch_steps,
                "mean_ms": [round(1e3 * total_s / self._stretch_steps, 4) for total_s, _ in whole],
                "longest_ms": [round(1e3 * longest_s, 4) for _, longest_s in whole],
            },
        }
