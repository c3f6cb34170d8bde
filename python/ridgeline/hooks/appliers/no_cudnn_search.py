"""Lets cuDNN time its convolutions for a model's first shapes, and for no later ones."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

from ._applier import Declined, ModelApplier

EARLY_CALLS = 3


class NoCudnnSearch(ModelApplier):
    FIX = "no-cudnn-search"
    ONLY_CHOOSES_KERNELS = True
    lines = "torch.backends.cudnn.benchmark = False  # after the first steps"

    def __init__(self, model: torch.nn.Module) -> None:
        if not torch.backends.cudnn.benchmark:
            raise Declined("the job does not set cudnn.benchmark")
        super().__init__(model)
        self._calls = 0

    def suits(self, args: Any, kwargs: dict[str, Any]) -> bool:
        self._calls += 1
        return self._calls > EARLY_CALLS

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        searched = torch.backends.cudnn.benchmark
        torch.backends.cudnn.benchmark = False  # it keeps the kernels that it has found
        try:
            yield
        finally:
            torch.backends.cudnn.benchmark = searched


APPLIER = NoCudnnSearch
