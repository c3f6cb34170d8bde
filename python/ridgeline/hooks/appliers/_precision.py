"""What the fixes that lower precision share."""

from __future__ import annotations

from typing import Any

import torch

from ..core.models import device_of
from ..core.tensors import map_tensors, parameters_of
from ._applier import Declined


def is_in_autocast() -> bool:
    return torch.is_autocast_enabled() or torch.is_autocast_enabled("cpu")


def require_fp32(model: torch.nn.Module) -> None:
    if not any(parameter.dtype == torch.float32 for parameter in parameters_of(model)):
        raise Declined("the model is not in fp32")
    if is_in_autocast():
        raise Declined("the job uses autocast already")
    device = device_of(model)
    if device.type == "cuda" and torch.cuda.get_device_capability(device) < (8, 0):
        raise Declined("this GPU has neither bf16 nor tf32")


def recast(value: Any, old: tuple[torch.dtype, ...], new: torch.dtype) -> Any:
    return map_tensors(lambda tensor: tensor.to(new) if tensor.dtype in old else tensor, value)
