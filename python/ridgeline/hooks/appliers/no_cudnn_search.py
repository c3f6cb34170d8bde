"""Lets cuDNN time its convolutions for a model's first shapes, and for no later ones."""

from __future__ import annotations

from typing import Any

import torch

from ..core.models import Call
from ..core.tensors import tensors_in
from . import _ledger as ledger

LAYER = 90
FIX = "no-cudnn-search"
EARLY_CALLS = 3


def wrap(_model: torch.nn.Module, call: Call) -> Call:
    if not torch.backends.cudnn.benchmark:
        ledger.declined(FIX, "the job does not set cudnn.benchmark")
        return call
    ledger.applied(FIX, "torch.backends.cudnn.benchmark = False  # after the first steps")
    early: list[Any] = []

    def watched(*args: Any, **kwargs: Any) -> Any:
        if torch.backends.cudnn.benchmark:
            shapes = [tensor.shape for tensor in tensors_in((args, kwargs))]
            if len(early) < EARLY_CALLS:
                early.append(shapes)
            elif shapes not in early:
                torch.backends.cudnn.benchmark = False  # it keeps the kernels that it has found
        return call(*args, **kwargs)

    return watched
