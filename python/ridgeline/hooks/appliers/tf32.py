"""Lets fp32 products run on the tensor cores."""

from __future__ import annotations

import torch

from ..core.models import Call, device_of
from . import _ledger as ledger
from ._precision import why_not_lower

LAYER = 10


def wrap(model: torch.nn.Module, call: Call) -> Call:
    reason = why_not_lower(model) if device_of(model).type == "cuda" else "it needs a GPU"
    if reason:
        ledger.declined("tf32", reason)
    else:
        torch.set_float32_matmul_precision("high")
        ledger.applied("tf32", 'torch.set_float32_matmul_precision("high")')
    return call
