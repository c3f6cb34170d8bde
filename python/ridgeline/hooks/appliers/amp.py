"""Runs a model under autocast. It hands fp32 back, so the rest of the script sees no change."""

from __future__ import annotations

from typing import Any

import torch

from ..core.models import Call, device_of
from . import _ledger as ledger
from ._precision import recast, why_not_lower

LAYER = 60


def wrap(model: torch.nn.Module, call: Call) -> Call:
    if reason := why_not_lower(model):
        ledger.declined("amp", reason)
        return call
    device = device_of(model).type
    ledger.applied("amp", f'with torch.autocast("{device}", torch.bfloat16): out = model(batch)')

    def call_in_autocast(*args: Any, **kwargs: Any) -> Any:
        if next(model.parameters()).dtype != torch.float32:  # bf16 stands in for it
            return call(*args, **kwargs)
        with torch.autocast(device, torch.bfloat16):
            result = call(*args, **kwargs)
        # cuDNN's recurrent layers run in fp16 under any autocast.
        return recast(recast(result, torch.bfloat16, torch.float32), torch.float16, torch.float32)

    return call_in_autocast
