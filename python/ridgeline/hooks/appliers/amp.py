"""Runs a model under autocast. It hands fp32 back, so the rest of the script sees no change."""

from __future__ import annotations

from typing import Any

import torch

from ..audit.verdict import BF16_ROUNDING
from ..core.models import Call, device_of
from ..core.tensors import parameters_of
from ._applier import ModelApplier
from ._precision import is_in_autocast, recast, require_fp32


class Amp(ModelApplier):
    FIX = "amp"
    ROUNDING = BF16_ROUNDING

    def __init__(self, model: torch.nn.Module) -> None:
        require_fp32(model)
        super().__init__(model)
        device = device_of(model).type
        self.lines = f'with torch.autocast("{device}", torch.bfloat16): out = model(batch)'

    def suits(self, args: Any, kwargs: dict[str, Any]) -> bool:
        return not is_in_autocast()

    def run(self, call: Call, /, *args: Any, **kwargs: Any) -> Any:
        weight = next(parameters_of(self.model))
        if weight.dtype != torch.float32:  # bf16 stands in for it
            return call(*args, **kwargs)
        with torch.autocast(weight.device.type, torch.bfloat16):
            result = call(*args, **kwargs)
        # cuDNN's recurrent layers run in fp16 under any autocast.
        return recast(result, (torch.bfloat16, torch.float16), torch.float32)


APPLIER = Amp
