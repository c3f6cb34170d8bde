"""What the fixes that lower precision share."""

from __future__ import annotations

from typing import Any

import torch

from ..core.models import device_of
from ..core.tensors import map_tensors


def _lacks_bf16(model: torch.nn.Module) -> bool:
    device = device_of(model)
    return device.type == "cuda" and torch.cuda.get_device_capability(device) < (8, 0)


def why_not_lower(model: torch.nn.Module) -> str:
    if not any(parameter.dtype == torch.float32 for parameter in model.parameters()):
        return "the model is not in fp32"
    if torch.is_autocast_enabled():
        return "the job uses autocast already"
    return "this GPU has neither bf16 nor tf32" if _lacks_bf16(model) else ""


def recast(value: Any, old: torch.dtype, new: torch.dtype) -> Any:
    return map_tensors(lambda tensor: tensor.to(new) if tensor.dtype == old else tensor, value)
