"""A trial: check a few steps, time some, profile three, and end the process."""

from __future__ import annotations

import os
import time
from collections.abc import Generator

from ..recorder import Recorder
from ..spool import save
from . import seeds
from .syncs import noting_syncs
from .witness import Witness

CHECKED_STEPS = 12
GRACE_S = 20  # for other ranks; by then `tune` has ended them all


class Trial(Recorder):
    """Also leaves STEM.trial (see src/tune/trial_notes.h)."""

    def __init__(self, stem: str, witness: Witness) -> None:
        super().__init__(stem)
        self._witness = witness
        self._syncs: list[str] = []
        self._start_up_s = 0.0
        self._is_fully_timed = False

    def close(self) -> bool:
        super().close()
        self._save_notes()
        return "step_ms" in self._facts

    def _run(self) -> Generator[None, None, None]:
        yield from self._check()
        step_s = yield from self._stopwatch.settle()
        elapsed_s = time.perf_counter() - self._witness.first_call_s
        self._start_up_s = elapsed_s - self.steps * step_s
        # The profile comes last, as it can leave launches slower.
        yield from self._stopwatch.time_at_length()
        self._is_fully_timed = True
        self._save_notes()
        yield from self._profile()
        self._save_facts(complete=True)
        time.sleep(GRACE_S)
        os._exit(0)

    def _check(self) -> Generator[None, None, None]:
        self._witness.is_watching = True
        for step in range(1, CHECKED_STEPS):
            seeds.reseed(step)  # so that dropout does not shift the next step's data
            yield
        with noting_syncs(self._syncs):
            seeds.reseed(CHECKED_STEPS)
            yield
        self._witness.is_watching = False
        seeds.release()

    def _save_notes(self) -> None:
        if "step_ms" not in self._facts:
            return
        notes = {**self._facts, **self._witness.notes, "is_fully_timed": self._is_fully_timed}
        notes.update(start_up_s=self._start_up_s, syncs=self._syncs, rank=self._rank())
        if "epoch_pause_ms" in notes:  # a fix may add that pause, or end it
            notes["step_ms"] += notes["epoch_pause_ms"] / notes["steps_per_epoch"]
        save("trial", notes)
