"""The file of a process's steps, and the limits at which it ends."""

from __future__ import annotations

import json
import math
import os
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ..core import state
from ..core.spool import own_stem, save
from ..trial.watchdog import Watchdog

MIN_STEPS = 12
MAX_OVERTIME = 4  # to reach those
GRACE_S = 20  # for other ranks; by then `verify` has ended them all


class Limits(NamedTuple):
    steps: int
    items: int  # a step that trains counts as one, and any other as its rows
    seconds: float  # from the end of the first step, which may compile


class Notebook:
    def __init__(self, limits: Limits, before_saving: Callable[[], None]) -> None:
        self._limits, self._before_saving = limits, before_saving
        self.step: dict[str, list[float]] = {}  # the one that has not ended, by series
        self.facts: dict[str, Any] = {"began_s": time.time()}
        self.steps = self._items = 0
        self._first_s = math.inf
        self._watchdog: Watchdog | None = None

    def add(self, series: str, values: Sequence[float]) -> None:
        so_far = self.step.get(series, [0.0] * len(values))
        self.step[series] = [a + b for a, b in zip(so_far, values)]

    def add_norm(self, series: str, norm: float) -> None:
        self.step[series] = [math.hypot(norm, *self.step.get(series, ()))]

    def end_step(self, items: int = 1) -> None:
        if self.steps == 0:
            self._first_s = time.perf_counter()
        self.steps += 1
        self._items += items
        with open(own_stem() + ".steps", "a") as file:
            file.write(json.dumps({"items": [items], **self.step}) + "\n")
        self.step = {}
        if self.steps == 1:
            self.save("running")
        elif self._watchdog is None:
            self._watchdog = Watchdog(time.perf_counter() - self._first_s, self._end_if_full)
        else:
            self._watchdog.note_step()

    def is_full(self) -> bool:
        limits = self._limits
        allowed_s = limits.seconds * (MAX_OVERTIME if self.steps < MIN_STEPS else 1)
        is_late = time.perf_counter() - self._first_s > allowed_s
        return is_late or self.steps >= limits.steps or self._items >= limits.items

    def save(self, ended: str) -> None:
        self._before_saving()
        if (rank := state.rank()) is not None:  # a job leaves its group before it exits
            self.facts["rank"] = rank
        save("check", {**self.facts, "ended": ended})

    def _end_if_full(self) -> None:
        """In a long evaluation. The step is left out, and so is the schedule that it has moved."""
        if self.is_full():
            self.end_process()

    def end_process(self) -> None:
        if self._watchdog:
            self._watchdog.stop()
        self.save("limit")
        if state.is_distributed():
            time.sleep(GRACE_S)
        os._exit(0)
