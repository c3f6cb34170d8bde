"""How far the job has come, and whether it trains, with or without a recorder there to see it.

Once it trains, no copy of the weights can be trusted: a fused optimiser changes a weight and leaves
its version as it was.
"""

from __future__ import annotations

from collections import Counter
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils.data import DataLoader

from ..audit import schedule
from ..core import state
from ..core.patches import MARKS, Patches

_updates: Counter[int] = Counter()  # by optimiser
_turns: Counter[int] = Counter()  # by model or loader


def note_turn(source: object) -> None:
    """A model's call or a loader's batch, which stand for the steps of a job with no optimiser."""
    _turns[id(source)] += 1


def has_begun() -> bool:
    return bool(_updates or _turns)


def step() -> int:
    """The one under way, counted from 1."""
    return max(_updates.values()) + 1 if _updates else max(_turns.values(), default=1)


def _note_update(optimizer: torch.optim.Optimizer, *_: Any) -> None:
    if not state.is_being_traced():
        _updates[id(optimizer)] += 1


class Progress:
    def __init__(self) -> None:
        self._until_training, self._patches = Patches(), Patches()
        self._hook = register_optimizer_step_post_hook(_note_update)
        self._patches.before(DataLoader, "__iter__", lambda _: schedule.begin_epoch(), MARKS)
        self._until_training.before(torch.optim.Optimizer, "__init__", self._note_training, MARKS)
        # For an optimiser that was made before we came, and for updates that are written by hand.
        for name in ("backward", "grad"):
            self._until_training.before(torch.autograd, name, self._note_training, MARKS)

    def undo(self) -> None:
        self._hook.remove()
        self._patches.undo()
        self._until_training.undo()
        _updates.clear()
        _turns.clear()

    def _note_training(self, *_: Any, **__: Any) -> None:
        if not state.is_being_traced() and not state.is_dry_run():
            state.trains = True
            self._until_training.undo()
