"""Lays convolutions out as NHWC."""

from __future__ import annotations

from typing import Any

import torch

from ..core.imports import when_imported
from ..core.models import Call
from ..core.patches import APPLIES, Function, lasting
from ..core.tensors import map_tensors
from . import _ledger as ledger

LAYER = 50


def install(_amount: int) -> None:
    def packing(plain: Function) -> Function:
        def save(tensors: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
            return plain({name: t.contiguous() for name, t in tensors.items()}, *args, **kwargs)

        return save

    def patch(safetensors: Any) -> None:
        """It refuses weights that are not contiguous, as the script's own were."""
        for name in ("save", "save_file"):
            lasting.add(safetensors, name, packing, APPLIES)

    when_imported("safetensors.torch", patch)


def wrap(model: torch.nn.Module, call: Call) -> Call:
    kinds = (torch.nn.Conv2d, torch.nn.ConvTranspose2d)
    convolutions = [part for part in model.modules() if isinstance(part, kinds)]
    if not convolutions:
        ledger.declined("channels-last", "the model has no 2D convolution")
        return call
    with torch.inference_mode(False):
        for convolution in convolutions:
            convolution.to(memory_format=torch.channels_last)
    ledger.applied("channels-last", "model.to(memory_format=torch.channels_last)")

    def restore(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.contiguous() if tensor.dim() == 4 else tensor  # the script may `view` it

    return lambda *args, **kwargs: map_tensors(restore, call(*args, **kwargs))
