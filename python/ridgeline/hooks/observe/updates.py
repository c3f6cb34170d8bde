"""Notices the updates that no hook sees, as a compiled optimiser's, by the weights' versions."""

from __future__ import annotations

import weakref
from typing import Any

import torch

MAX_WATCHED = 32  # each call of a compiled function looks at them


def weights_of(optimizer: torch.optim.Optimizer) -> list[torch.Tensor]:
    return [weight for group in optimizer.param_groups for weight in group["params"]]


class UnseenUpdates:
    def __init__(self, optimizer: torch.optim.Optimizer) -> None:
        """The optimiser need have no weights yet."""
        self.optimizer = weakref.ref(optimizer)
        # Places in the optimiser: a weak reference to a weight would keep `to` from swapping it.
        self._watched: list[tuple[int, int]] = []
        self._version = 0
        self.in_a_row = 0

    def note_seen_update(self) -> None:
        self._watched, self.in_a_row = [], 0

    def find(self) -> bool:
        """Whether the weights have changed since the last call, with no update seen."""
        groups = getattr(self.optimizer(), "param_groups", [])
        has_changed = bool(self._watched) and self._version_in(groups) != self._version
        if has_changed or not self._watched:
            trained = [
                (number, place)
                for number, group in enumerate(groups)
                for place, weight in enumerate(group["params"])
                if weight.requires_grad
            ]
            self._watched = trained[:: -1 - len(trained) // MAX_WATCHED]
            self._version = self._version_in(groups)
        self.in_a_row += has_changed
        return has_changed

    def _version_in(self, groups: list[dict[str, Any]]) -> int:
        try:
            return sum(groups[number]["params"][place]._version for number, place in self._watched)
        except IndexError:  # the job has taken weights out
            return -1
