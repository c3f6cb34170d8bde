"""Fuses an optimiser at its first update, when the parameters are where they will stay."""

from __future__ import annotations

from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

from ..core.state import is_being_traced
from . import _ledger as ledger


def _can_fuse(group: dict[str, Any]) -> bool:
    def is_plain(parameter: torch.Tensor) -> bool:
        is_sparse = parameter.grad is not None and parameter.grad.is_sparse
        is_on_device = parameter.is_cuda or parameter.is_cpu
        return parameter.is_floating_point() and is_on_device and not is_sparse

    is_offered = "fused" in group and not group["fused"] and not group.get("differentiable")
    return is_offered and all(map(is_plain, group["params"]))


def _lay_out_state(state: dict[str, Any], parameter: torch.Tensor) -> None:
    """State from a checkpoint must lie as the fused kernel would have made it."""
    for name, value in state.items():
        if name == "step":
            state[name] = torch.as_tensor(value, dtype=torch.float32, device=parameter.device)
        elif torch.is_tensor(value) and value.stride() != parameter.stride():
            state[name] = torch.empty_like(parameter, dtype=value.dtype).copy_(value)


def _before_update(optimizer: torch.optim.Optimizer, *_: Any) -> None:
    if type(optimizer) not in (torch.optim.Adam, torch.optim.AdamW, torch.optim.SGD):
        return
    if is_being_traced() or all(group.get("fused") for group in optimizer.param_groups):
        return
    for group in filter(_can_fuse, optimizer.param_groups):
        group.update(fused=True, foreach=False)
        for parameter in group["params"]:
            _lay_out_state(optimizer.state.get(parameter, {}), parameter)
        ledger.applied(
            "fused-optimizer", f"torch.optim.{type(optimizer).__name__}(..., fused=True)"
        )
    # So that a gradient scaler leaves its check to the kernel, and does not wait for the GPU.
    if all(group.get("fused") for group in optimizer.param_groups):
        vars(optimizer)["_step_supports_amp_scaling"] = True


def install(_amount: int) -> None:
    ledger.declined("fused-optimizer", "the job has no unfused Adam, AdamW or SGD")
    register_optimizer_step_pre_hook(_before_update)
