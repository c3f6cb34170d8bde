"""Spares the job the stalls of Python's full collections of garbage.

Each walks all the objects that the libraries have made, which takes a tenth of a second or more.
Ranks make theirs at different steps, and each time all of them wait. So what survives one is set
aside, and later ones walk only what is new. A collection that the script asks for still walks all.
"""

from __future__ import annotations

import atexit
import gc
import time
from typing import Any

import torch

from ..appliers import _ledger as ledger
from ..appliers._applier import ProcessApplier
from ..core.patches import APPLIES

FULL = 2  # the oldest generation
MIN_STALL_S = 0.02
TIME_PER_WALK = 2000  # between those that walk all, since some of it does become garbage


class Garbage(ProcessApplier):
    FIX = "garbage"

    def install(self, amount: int) -> None:
        self._is_frozen = self._is_asked = False
        self._began_s = self._thaw_s = 0.0
        self._frozen_before = gc.get_freeze_count()
        self.patches.add(gc, "collect", self._walking_all, APPLIES)
        # A script that goes on to a new model may count on the old one's memory coming back.
        self.patches.before(torch.optim.Optimizer, "__init__", self._thaw, APPLIES)
        atexit.register(self._thaw)  # or libraries report what is set aside as leaked
        gc.callbacks.append(self._around_collection)

    @property
    def uses(self) -> int:
        """Collections are too rare to fall in a spell, so it is never timed."""
        return 0

    def undo(self) -> None:
        super().undo()
        self._thaw()
        gc.callbacks.remove(self._around_collection)

    def _pause_work(self, is_paused: bool) -> None:
        if is_paused:
            self._thaw()

    def _walking_all(self, plain: Any) -> Any:
        def collect(*args: Any, **kwargs: Any) -> int:
            self._thaw()
            self._is_asked = True
            try:
                return plain(*args, **kwargs)
            finally:
                self._is_asked = False

        return collect

    def _thaw(self, *_: Any, **__: Any) -> None:
        if self._is_frozen:
            self._is_frozen = False
            gc.unfreeze()

    def _around_collection(self, moment: str, facts: dict[str, int]) -> None:
        if facts["generation"] != FULL or self.is_paused or self._is_asked:
            return
        now_s = time.perf_counter()
        if moment == "start":
            self._began_s = now_s
            if now_s > self._thaw_s:
                self._thaw()
            return
        stall_s = now_s - self._began_s
        # What the script has set aside itself must stay so, which a thaw could not keep to.
        if (
            not self._is_frozen
            and stall_s > MIN_STALL_S
            and gc.get_freeze_count() <= self._frozen_before
        ):
            self._is_frozen, self._thaw_s = True, now_s + TIME_PER_WALK * stall_s
            gc.freeze()
            ledger.applied(self.FIX, "gc.collect(); gc.freeze()  # after the first steps")
