"""Applies fixes to a job from outside. Each has the file of its id, as it has in src/predict/fixes.

That file's `APPLIER` is a `ProcessApplier`, which is made once, or a `ModelApplier`, which is made
for each model.
"""

from __future__ import annotations

import atexit
import importlib
import os
from collections.abc import Sequence
from typing import Any

from torch.utils.data import DataLoader

from ..core.cores import limit_threads_as_pinning_will
from ..core.models import Wrap
from ..core.patches import MARKS, Patches
from . import _ledger as ledger
from ._applier import Applier, Declined, ModelApplier, ProcessApplier
from ._fixed_model import FixedModels
from ._progress import Progress

announce = ledger.announce


def kind_of(fix: str) -> type[Applier]:
    try:
        return importlib.import_module("." + fix.replace("-", "_"), __name__).APPLIER
    except ModuleNotFoundError as error:
        if error.name != "numpy":  # which PyTorch can do without
            raise

    class Missing(ProcessApplier):
        FIX = fix

        def install(self, amount: int) -> None:
            raise Declined("it needs NumPy")

    return Missing


def can_batch(loader: Any) -> bool:
    """Whether gpu-data would take the loader, as far as its first items show."""
    try:
        from ..batching.makers import check

        limit_threads_as_pinning_will(loader)
        check(loader)
    except Exception:
        return False
    return True


class Fixes:
    """All that were asked for, by ids such as "amp,workers=4"."""

    def __init__(self, choices: str, optional: Sequence[type[Applier]] = ()) -> None:
        """Those of `optional` that were not asked for are installed too, each with a switch."""
        amounts = dict(choice.partition("=")[::2] for choice in choices.split(",") if choice)
        ledger.asked.extend(amounts)
        self._progress, self._patches = Progress(), Patches()
        self._patches.before(DataLoader, "__iter__", limit_threads_as_pinning_will, MARKS)
        self._appliers: list[ProcessApplier] = []
        kinds = [*map(kind_of, amounts), *(kind for kind in optional if kind.FIX not in amounts)]
        for kind in kinds:
            if issubclass(kind, ProcessApplier):
                self._install(kind(), int(amounts.get(kind.FIX) or 0))
        for_models = [kind for kind in kinds if issubclass(kind, ModelApplier)]
        self._models = FixedModels(for_models) if for_models else None
        self.wraps: list[Wrap] = [self._models.wrap] if self._models else []
        switches = [*self._appliers, *(self._models.switches if self._models else ())]
        self.switches = {switch.FIX: switch for switch in switches if not switch.is_asked_for}

    def undo(self) -> None:
        for applier in self._appliers:
            applier.undo()
        if self._models:
            self._models.undo()
        self._patches.undo()
        self._progress.undo()

    def _install(self, applier: ProcessApplier, amount: int) -> None:
        try:
            applier.install(amount)
            self._appliers.append(applier)
        except Declined as reason:
            applier.undo()
            ledger.declined(applier.FIX, str(reason))


def install(choices: str, optional: Sequence[type[Applier]] = ()) -> Fixes:
    """For the life of the process."""
    atexit.register(ledger.announce_at_exit, os.getpid())
    return Fixes(choices, optional)


def wraps_for(choices: str) -> list[Wrap]:
    """Installs them, and returns what each model's call is to be wrapped in."""
    return install(choices).wraps if choices else []
