"""Gives convolutions their inputs as NHWC, which the layers after them then keep.

The weights keep their layout, so whatever the script does with them still works.
"""

from __future__ import annotations

import functools
from contextlib import AbstractContextManager
from typing import Any

import torch

from ..core.models import Call
from ..core.patches import APPLIES, Function, lasting, overriding
from ..core.tensors import map_tensors
from ._applier import Declined, ModelApplier

_KINDS = (torch.nn.Conv2d, torch.nn.ConvTranspose2d)


def _laying_out(plain: Function) -> Function:
    def forward(layer: Any, input: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        if layer.__dict__.get("_is_channels_last") and input.dim() == 4:
            input = input.contiguous(memory_format=torch.channels_last)
        return plain(layer, input, *args, **kwargs)

    return forward


@functools.cache
def _patch_convolutions() -> None:
    """Outside a scope the patch does nothing."""
    for kind in _KINDS:
        lasting.add(kind, "forward", _laying_out, APPLIES)


def _as_nchw(tensor: torch.Tensor) -> torch.Tensor:
    is_picture = tensor.dim() == 4 and tensor.layout == torch.strided
    return tensor.contiguous() if is_picture else tensor


class ChannelsLast(ModelApplier):
    FIX = "channels-last"
    lines = "model.to(memory_format=torch.channels_last)"

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__(model)
        layers = [part for part in model.modules() if isinstance(part, _KINDS)]
        if not layers:
            raise Declined("the model has no 2D convolution")
        self._overrides = [(vars(layer), "_is_channels_last", True) for layer in layers]
        _patch_convolutions()

    def scope(self) -> AbstractContextManager[Any]:
        return overriding(self._overrides)

    def run(self, call: Call, /, *args: Any, **kwargs: Any) -> Any:
        # The script may `view` an output.
        return map_tensors(_as_nchw, super().run(call, *args, **kwargs))


APPLIER = ChannelsLast
