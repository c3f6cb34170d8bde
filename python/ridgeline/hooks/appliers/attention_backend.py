"""Keeps scaled_dot_product_attention away from cuDNN, which plans anew for each shape."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

from ..core.models import device_of
from ._applier import Declined, ModelApplier


class AttentionBackend(ModelApplier):
    FIX = "attention-backend"
    ONLY_CHOOSES_KERNELS = True
    lines = "torch.backends.cuda.enable_cudnn_sdp(False)"

    def __init__(self, model: torch.nn.Module) -> None:
        if device_of(model).type != "cuda":
            raise Declined("it needs a GPU")
        super().__init__(model)

    def suits(self, args: Any, kwargs: dict[str, Any]) -> bool:
        """The plain kernel takes any call, unless the script has ruled it out."""
        return torch.backends.cuda.math_sdp_enabled()

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        was_enabled = torch.backends.cuda.cudnn_sdp_enabled()
        torch.backends.cuda.enable_cudnn_sdp(False)
        try:
            yield
        finally:
            torch.backends.cuda.enable_cudnn_sdp(was_enabled)


APPLIER = AttentionBackend
