"""tf32, amp and bf16. The last two hand fp32 back, so the rest of the script sees no change."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch

from ..models import device_of, map_tensors
from ..steps import has_made_optimizer
from . import ledger

if TYPE_CHECKING:
    from ..models import Call


def _lacks_bf16(model: torch.nn.Module) -> bool:
    device = device_of(model)
    return device.type == "cuda" and torch.cuda.get_device_capability(device) < (8, 0)


def _why_not_lower(model: torch.nn.Module) -> str:
    if not any(parameter.dtype == torch.float32 for parameter in model.parameters()):
        return "the model is not in fp32"
    if torch.is_autocast_enabled():
        return "the job uses autocast already"
    return "this GPU has neither bf16 nor tf32" if _lacks_bf16(model) else ""


def _may_train(model: torch.nn.Module) -> bool:
    """A script may validate a model before it first trains it."""
    return has_made_optimizer() or (model.training and torch.is_grad_enabled())


def _recast(value: Any, old: torch.dtype, new: torch.dtype) -> Any:
    return map_tensors(lambda tensor: tensor.to(new) if tensor.dtype == old else tensor, value)


def allow_tf32(model: torch.nn.Module, call: Call) -> Call:
    reason = _why_not_lower(model) if device_of(model).type == "cuda" else "it needs a GPU"
    if reason:
        ledger.declined("tf32", reason)
    else:
        torch.set_float32_matmul_precision("high")
        ledger.applied("tf32", 'torch.set_float32_matmul_precision("high")')
    return call


def autocast(model: torch.nn.Module, call: Call) -> Call:
    if reason := _why_not_lower(model):
        ledger.declined("amp", reason)
        return call
    device = device_of(model).type
    ledger.applied("amp", f'with torch.autocast("{device}", torch.bfloat16): out = model(batch)')

    def call_in_autocast(*args: Any, **kwargs: Any) -> Any:
        with torch.autocast(device, torch.bfloat16):
            result = call(*args, **kwargs)
        return _recast(result, torch.bfloat16, torch.float32)

    return call_in_autocast


def cast_to_bf16(model: torch.nn.Module, call: Call) -> Call:
    if reason := "it is for inference" if _may_train(model) else _why_not_lower(model):
        ledger.declined("bf16", reason)
        return call
    with torch.inference_mode(False):
        model.bfloat16()
    ledger.applied("bf16", "model.bfloat16()  # and each floating-point input")

    def call_in_bf16(*args: Any, **kwargs: Any) -> Any:
        args, kwargs = _recast((args, kwargs), torch.float32, torch.bfloat16)
        return _recast(call(*args, **kwargs), torch.bfloat16, torch.float32)

    return call_in_bf16
