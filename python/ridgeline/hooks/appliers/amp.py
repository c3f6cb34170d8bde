"""Runs a model under autocast. It hands fp32 back, so the rest of the script sees no change."""

from __future__ import annotations

from typing import Any

import torch

from ..core.models import Call, device_of
from . import _ledger as ledger
from ._precision import recast, why_not_lower

LAYER = 60


def _why_not_on_cpu(model: torch.nn.Module) -> str:
    """Autocast hands an LSTM to oneDNN in bf16 even where that has no such kernel, and it fails."""
    lacks_kernel = (
        device_of(model).type == "cpu"
        and any(isinstance(part, torch.nn.LSTM) for part in model.modules())
        and torch.backends.mkldnn.is_available()
        and not torch.ops.mkldnn._is_mkldnn_bf16_supported()
    )
    return "this CPU cannot run an LSTM in bf16" if lacks_kernel else ""


def wrap(model: torch.nn.Module, call: Call) -> Call:
    if reason := why_not_lower(model) or _why_not_on_cpu(model):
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
