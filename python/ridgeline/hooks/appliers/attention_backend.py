"""Keeps scaled_dot_product_attention away from cuDNN, which plans anew for each shape."""

from __future__ import annotations

import torch

from . import _ledger as ledger


def install(_amount: int) -> None:
    torch.backends.cuda.enable_cudnn_sdp(False)
    ledger.applied("attention-backend", "torch.backends.cuda.enable_cudnn_sdp(False)")
