"""Notices a loader starting its workers: a pause between epochs, which belongs to no step."""

from __future__ import annotations

import functools
from typing import Any

from torch.utils.data.dataloader import _MultiProcessingDataLoaderIter

from .steps import is_distributed

LEAST_STEPS = 4  # a pause that comes more often is part of the step


class Epochs:
    _starts = 0

    @classmethod
    def watch(cls) -> None:
        plain_init = _MultiProcessingDataLoaderIter.__init__

        @functools.wraps(plain_init)
        def init(iterator: Any, *args: Any, **kwargs: Any) -> None:
            cls._starts += 1
            plain_init(iterator, *args, **kwargs)

        _MultiProcessingDataLoaderIter.__init__ = init

    def __init__(self) -> None:
        self._starts_seen = Epochs._starts
        self._steps = 0
        self.pauses = 0
        self.steps_each = 0

    def step(self) -> None:
        self._steps += 1
        if self._starts_seen == Epochs._starts:
            return
        # Ranks must all count alike, and one alone may run the validation.
        if self._steps >= LEAST_STEPS and not is_distributed():
            self.pauses, self.steps_each = self.pauses + 1, self._steps
        self._starts_seen, self._steps = Epochs._starts, 0
