"""Keeps scaled_dot_product_attention away from cuDNN, which plans anew for each shape."""

from __future__ import annotations

import torch

from ..core.models import Call, device_of
from . import _ledger as ledger

LAYER = 6


def wrap(model: torch.nn.Module, call: Call) -> Call:
    if device_of(model).type == "cuda":
        torch.backends.cuda.enable_cudnn_sdp(False)
        ledger.applied("attention-backend", "torch.backends.cuda.enable_cudnn_sdp(False)")
    else:
        ledger.declined("attention-backend", "it needs a GPU")
    return call
