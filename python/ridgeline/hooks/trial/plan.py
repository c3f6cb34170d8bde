"""A trial: check a few steps, time some, profile three, and end the process."""

from __future__ import annotations

import math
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
from .watchdog import Watchdog

CHECKED_STEPS = 12
QUIET_STEPS = 16  # with no new graph
MAX_OVERTIME = 3  # to time whole epochs
MIN_TIMED_STEPS = 8
PROFILE_STEPS = 8  # with its warm-up, and some to spare
GRACE_S = 20  # for other ranks; by then `tune` has ended them all

_OVER = object()


class Trial(Recorder):
    """Also leaves STEM.trial (see src/search/tune/trial_notes.h)."""

    def __init__(self, numerics: NumericsRecorder, *given: Any) -> None:
        super().__init__(*given)
        self._numerics = numerics
        self._syncs: list[str] = []
        self._start_up_s = 0.0
        self._last_timed_step = 0
        self._is_fully_timed = False
        self._watchdog: Watchdog | None = None

    def close(self) -> bool:
        if self._watchdog:
            self._watchdog.stop()
        super().close()
        self._save_notes()
        return "step_ms" in self._facts

    def step(self) -> None:
        if self._watchdog:
            self._watchdog.is_in_recorder = True
        super().step()
        if self._watchdog:
            self._watchdog.note_step()
            self._watchdog.is_in_recorder = False

    def _run(self) -> Plan:
        yield from self._check()
        step_s = yield from self._stopwatch.settle()
        elapsed_s = time.perf_counter() - self._numerics.first_call_s
        self._start_up_s = elapsed_s - self.steps * step_s
        # The profile comes last, as it can leave launches slower.
        if passes.generates:
            yield from self._stopwatch.time_at_length()
        else:
            if not state.is_distributed():  # ranks must all take the same steps
                yield from self._wait_for_graphs()
            yield from self._time(step_s)
        self._is_fully_timed = True
        self._save_notes()
        yield from self._profile()
        self._save_facts(complete=True)
        time.sleep(GRACE_S)
        os._exit(0)

    def _wait_for_graphs(self) -> Plan:
        """They are captured as addresses come to recur, which takes some tens of steps."""
        until_s = time.perf_counter() + float(os.environ["RIDGELINE_TIMED_S"])
        last_step = int(os.environ["RIDGELINE_PAUSE_STEP"]) // 2 or math.inf
        captured, captured_at = 0, self.steps
        while time.perf_counter() < until_s and self.steps < last_step:
            if (now := state.count_captured()) != captured:
                captured, captured_at = now, self.steps
            if not captured or self.steps == captured_at + QUIET_STEPS:
                return
            yield

    def _time(self, step_s: float) -> Plan:
        """Up to a long pause, if an earlier start has met one, with room left for the profile."""
        pause_step = int(os.environ["RIDGELINE_PAUSE_STEP"])
        last_step = pause_step - PROFILE_STEPS if pause_step else math.inf
        min_steps = min(int(os.environ["RIDGELINE_MIN_STEPS"]), last_step)
        first_watched = self.steps + PROFILE_STEPS + MIN_TIMED_STEPS
        timed_s = float(os.environ["RIDGELINE_TIMED_S"])
        timing = self._keep_run_profile(timed_s, MAX_OVERTIME * timed_s)
        while self.steps < last_step and (next(timing, _OVER) is None or self.steps < min_steps):
            if self.steps == first_watched:  # an earlier pause leaves too few steps to time
                self._watchdog = Watchdog(step_s, self._end_at_pause)
            yield
        self._end_run_profile()
        self._last_timed_step = self.steps

    def _end_at_pause(self) -> None:
        self._end_run_profile()
        self._is_fully_timed = True
        self._facts["pause_step"] = self._last_timed_step = self.steps
        self._save_notes()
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
