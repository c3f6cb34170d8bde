"""Where a batch's random choices come from.

A transform says in two ways how it draws: for one image, by torchvision's own code, and for many at
once. The first lets an audit compare a batch with the dataset's own items, pixel by pixel.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch

from .recipe import Draws

Uniform = Callable[..., np.ndarray]  # given a shape, numbers in [0, 1) of that shape for each item
ForOne = Callable[[], Sequence[Any]]
ForMany = Callable[[Uniform], Draws]

_UNUSED_DRAWS = torch.Generator()  # for a branch that an item does not take


class Dice:
    def __init__(self, count: int, generator: torch.Generator | None) -> None:
        self._count, self._generator = count, generator

    def roll(self, _for_one: ForOne, for_many: ForMany) -> Draws:
        return for_many(self._uniform)

    def only_where(self, _is_taken: Draws) -> contextlib.AbstractContextManager[None]:
        """For the rolls of a branch that not every item takes."""
        return contextlib.nullcontext()

    def _uniform(self, *shape: int) -> np.ndarray:
        size = self._count, *shape
        return torch.rand(
            size, generator=self._generator, dtype=torch.float64, device="cpu"
        ).numpy()


class OwnDice(Dice):
    """For one item. It draws from the global generator just what the dataset itself would."""

    def __init__(self) -> None:
        super().__init__(1, _UNUSED_DRAWS)
        self._is_taken = True
        self.rolls: list[Draws] = []

    def roll(self, for_one: ForOne, for_many: ForMany) -> Draws:
        self.rolls.append(
            np.array([for_one()], float) if self._is_taken else for_many(self._uniform)
        )
        return self.rolls[-1]

    @contextlib.contextmanager
    def only_where(self, is_taken: Draws) -> Iterator[None]:
        was_taken, self._is_taken = self._is_taken, self._is_taken and bool(is_taken.item())
        yield
        self._is_taken = was_taken


class LoadedDice(Dice):
    """Gives a batch what was drawn for each of its items."""

    def __init__(self, items: Sequence[OwnDice]) -> None:
        self._rolls = map(np.concatenate, zip(*(item.rolls for item in items)))

    def roll(self, _for_one: ForOne, _for_many: ForMany) -> Draws:
        return next(self._rolls)
