"""Applies fixes to a job from outside. Each has the file of its id, as it has in src/predict/fixes.

That file's `APPLIER` is a `ProcessApplier`, which is made once, or a `ModelApplier`, which is made
for each model.
"""

from __future__ import annotations

import atexit
import importlib
import os

from ..core.models import Wrap
from . import _ledger as ledger
from ._applier import Declined, ModelApplier, ProcessApplier
from ._fixed_model import FixedModels
from ._progress import Progress

announce = ledger.announce


class Fixes:
    """All that were asked for, by ids such as "amp,workers=4"."""

    def __init__(self, choices: str) -> None:
        amounts = dict(choice.partition("=")[::2] for choice in choices.split(",") if choice)
        ledger.asked.extend(amounts)
        self._progress = Progress()
        self._appliers: list[ProcessApplier] = []
        for_models: list[type[ModelApplier]] = []
        for fix, amount in amounts.items():
            kind = importlib.import_module("." + fix.replace("-", "_"), __name__).APPLIER
            if issubclass(kind, ModelApplier):
                for_models.append(kind)
            else:
                self._install(kind(), int(amount or 0))
        self._models = FixedModels(for_models) if for_models else None
        self.wraps: list[Wrap] = [self._models.wrap] if self._models else []

    def undo(self) -> None:
        for applier in self._appliers:
            applier.undo()
        if self._models:
            self._models.undo()
        self._progress.undo()

    def _install(self, applier: ProcessApplier, amount: int) -> None:
        try:
            applier.install(amount)
            self._appliers.append(applier)
        except Declined as reason:
            applier.undo()
            ledger.declined(applier.FIX, str(reason))


def install(choices: str) -> list[Wrap]:
    """For the life of the process. Returns what each model's call is to be wrapped in."""
    if not choices:
        return []
    atexit.register(ledger.announce_at_exit, os.getpid())
    return Fixes(choices).wraps
