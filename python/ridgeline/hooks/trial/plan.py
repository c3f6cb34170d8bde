"""A trial: check a few steps, time some, profile three, and end the process."""

from __future__ import annotations

import os
import statistics
import time
from typing import Any

from ..core import state
from ..core.spool import save
from ..observe.passes import passes
from ..observe.recorder import Plan, Recorder
from . import seeds
from .numerics import NumericsRecorder
from .syncs import noting_syncs
from .tokens import MAX_TOKENS

CHECKED_STEPS = 12
MIN_TIMED_S = 4
MAX_TIMED_S = 3 * MIN_TIMED_S
GRACE_S = 20  # for other ranks; by then `tune` has ended them all


class Trial(Recorder):
    """Also leaves STEM.trial (see src/search/tune/trial_notes.h)."""

    def __init__(self, numerics: NumericsRecorder, *given: Any) -> None:
        super().__init__(*given)
        self._numerics = numerics
        self._syncs: list[str] = []
        self._start_up_s = 0.0
        self._last_timed_step = 0
        self._is_fully_timed = False

    def close(self) -> bool:
        super().close()
        self._save_notes()
        return "step_ms" in self._facts

    def _run(self) -> Plan:
        yield from self._check()
        step_s = yield from self._stopwatch.settle()
        elapsed_s = time.perf_counter() - self._numerics.first_call_s
        self._start_up_s = elapsed_s - self.steps * step_s
        # The profile comes last, as it can leave launches slower.
        if passes.generates:
            yield from self._stopwatch.time_at_length()
        else:
            yield from self._keep_run_profile(MIN_TIMED_S, MAX_TIMED_S)
            while self.steps < int(os.environ["RIDGELINE_MIN_STEPS"]):
                yield
            self._end_run_profile()
            self._last_timed_step = self.steps
        self._is_fully_timed = True
        self._save_notes()
        yield from self._profile()
        self._save_facts(complete=True)
        time.sleep(GRACE_S)
        os._exit(0)

    def _check(self) -> Plan:
        self._numerics.is_watching = True
        for step in range(1, CHECKED_STEPS):
            seeds.reseed(step)  # so that dropout does not shift the next step's data
            yield
        with noting_syncs(self._syncs):
            seeds.reseed(CHECKED_STEPS)
            yield
        self._numerics.is_watching = False
        if self._numerics.tokens.generates:
            self._syncs.clear()  # those of `generate` are not the script's to change
            for _ in range(MAX_TOKENS - CHECKED_STEPS):
                yield
        self._numerics.tokens.stop()
        seeds.release()

    def _save_notes(self) -> None:
        if "step_ms" not in self._facts:
            return
        notes = {**self._facts, **self._numerics.notes, "is_fully_timed": self._is_fully_timed}
        notes.update(start_up_s=self._start_up_s, syncs=self._syncs, rank=state.rank())
        if self._run_profile is not None and (times := self._run_profile.times).count:
            pause_s = times.longest_s - times.total_s / times.count
            notes.update(last_step=self._last_timed_step, pause_share=pause_s / times.total_s)
        tokens = self._numerics.tokens
        notes.update(generates=tokens.generates, token_distances=tokens.distances)
        # The earlier half holds whatever is done once for each length of prompt.
        if waits_s := list(passes.first_token_s)[len(passes.first_token_s) // 2 :]:
            notes["ttft_ms"] = 1e3 * statistics.median(waits_s)
        save("trial", notes)
