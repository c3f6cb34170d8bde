"""Times the same sample of steps on every rank, so that `report` can compare the whole run.

A step is in the sample if its hash is under 1 / stride. Each rank widens its stride as the run goes
on, and until the time that it measures itself to spend is within MAX_COST of the job's. The samples
then still nest, so the ranks need not agree. That time includes any work that a fix has put off,
and that the marks at a step's ends make it do.
"""

from __future__ import annotations

import gc
import itertools
import json
import socket
import statistics
import sys
import time
from collections import deque
from typing import Any

from ..core import state
from ..core.imports import when_imported
from ..core.patches import Function, Patches
from .waits import TimedStep, Waits

STEPS_FOR_EACH_DOUBLING = 512
MAX_STRIDE_BY_AGE = 64
MAX_COST = 0.002  # of the job's time
# A timed step may also lose some of a fix's gain, as in a backward pass that is no longer replayed.
MAX_COST_BESIDE_FIXES = MAX_COST / 4
FIRST_COST_S = 0.05  # spent once, on every step, so that a short run has enough of them
RECENT_COSTS = 5  # their median ignores a stall
MAX_UNREAD = 64
GOLDEN_RATIO = 0x9E3779B1


def _preempted_s() -> float:
    try:
        with open("/proc/thread-self/schedstat", "rb", buffering=0) as file:
            return int(file.read().split()[1]) / 1e9
    except (OSError, IndexError):  # not every kernel counts it
        return 0.0


class StepLog:
    def __init__(self, waits: Waits, patches: Patches, *, has_fixes: bool = False) -> None:
        self._waits = waits
        self._max_cost = MAX_COST_BESIDE_FIXES if has_fixes else MAX_COST
        self.stride = 1
        self.due = 0  # until this step has ended, there is no need to call `step`
        self._recent_s: deque[tuple[float, float]] = deque(maxlen=RECENT_COSTS)  # cost and step
        self._cost_s = self._total_cost_s = 0.0
        self._stage: int | None = None
        self._collector_s = self._collecting_since_s = 0.0
        self._began: list[float] = []
        self._unread: deque[tuple[int, TimedStep, list[float]]] = deque(maxlen=MAX_UNREAD)
        self._rows: deque[list[float]] = deque()
        self._has_heading = False
        self.own_s = 0.0  # of a recent step, without its waits
        gc.callbacks.append(self._note_collection)
        when_imported(
            "torch.distributed.pipelining.stage",
            lambda module: patches.add(module._PipelineStageBase, "__init__", self._noting_stage),
        )

    def step(self, number: int, input_s: float, *, times_next: bool) -> None:
        """Step `number` has ended. `input_s` is all the time in loaders so far."""
        timed, self._waits.timed = self._waits.timed, None
        start_s = time.perf_counter()
        counters = [start_s, input_s, self._collector_s, _preempted_s(), state.audit_s]
        if timed is not None:
            timed.mark()
            step_s, *spent_s, audit_s = (now - then for now, then in zip(counters, self._began))
            self._set_stride(number, timed.cost_s() + self._cost_s, step_s)
            self._cost_s = 0.0
            if not timed.is_lost and not audit_s:  # which would pass for the rank's own work
                self._unread.append((number, timed, spent_s))
        self._read()
        self.due = next(filter(self._is_sampled, itertools.count(number + 1))) - 1
        if times_next and self.due == number:
            self._began, self._waits.timed = counters, TimedStep()
        self._cost_s += time.perf_counter() - start_s  # the next timed step answers for it

    def take_lines(self, rank: int, world_size: int) -> str:
        """What has been added to the log (see docs/formats.md). Any one thread may call it."""
        lines: list[Any] = [self._rows.popleft() for _ in range(len(self._rows))]
        if lines and not self._has_heading:
            self._has_heading = True
            place = {"rank": rank, "world_size": world_size, "host": socket.gethostname()}
            lines.insert(0, {"ridgeline_steps": 1, **place, "stage": self._stage or 0})
        return "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines)

    def _is_sampled(self, number: int) -> bool:
        return (number * GOLDEN_RATIO % 2**32) * self.stride < 2**32

    def _set_stride(self, number: int, cost_s: float, step_s: float) -> None:
        self._recent_s.append((cost_s, step_s))
        cost_s, step_s = map(statistics.median_low, zip(*self._recent_s))
        self._total_cost_s += cost_s
        cost = cost_s / step_s if self._total_cost_s > FIRST_COST_S else 0
        by_age = min(MAX_STRIDE_BY_AGE, number // STEPS_FOR_EACH_DOUBLING + 1)
        self.stride = 1 << max(by_age - 1, int(min(cost, 1) / self._max_cost)).bit_length()

    def _read(self) -> None:
        while self._unread and self._unread[0][1].is_readable():
            number, timed, spent_s = self._unread.popleft()
            step_ms, waiting_ms, passes_ms = timed.read_ms()
            if self._stage is None and not self._has_heading:
                self._stage = _megatron_stage()
            row = [step_ms, waiting_ms, *(1e3 * s for s in spent_s)]
            row += passes_ms if self._stage is not None else []
            self._rows.append([number, *(round(ms, 2) for ms in row)])
            own_s = (step_ms - waiting_ms) / 1e3
            self.own_s += (own_s - self.own_s) / 8 if self.own_s else own_s

    def _note_collection(self, phase: str, _: Any) -> None:
        if phase == "start":
            self._collecting_since_s = time.perf_counter()
        elif self._collecting_since_s:
            self._collector_s += time.perf_counter() - self._collecting_since_s

    def _noting_stage(self, plain: Function) -> Function:
        def make(stage: Any, *args: Any, **kwargs: Any) -> None:
            plain(stage, *args, **kwargs)
            self._stage = getattr(stage, "group_rank", None)

        return make


def _megatron_stage() -> int | None:
    megatron: Any = sys.modules.get("megatron.core.parallel_state")
    if megatron is None or not megatron.model_parallel_is_initialized():
        return None
    return megatron.get_pipeline_model_parallel_rank()
