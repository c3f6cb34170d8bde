"""Sorts a model's calls into kinds. An audit is evidence only for calls of its own kind."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import torch

from ..core.patches import Function
from ..core.tensors import parameters_of
from ._precision import is_in_autocast

_HOOK_TABLES = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_SWITCHES = (bool, type(None))
_MAX_DEPTH = 3


def _outline(value: Any, depth: int = _MAX_DEPTH) -> Any:
    """Sizes and numbers are left out, since they may differ in each call."""
    if isinstance(value, torch.Tensor):
        return value.dtype, value.dim(), value.is_cuda, value.requires_grad
    if isinstance(value, _SWITCHES) or (isinstance(value, str) and value.isidentifier()):
        return value
    if depth and isinstance(value, dict):
        return tuple((key, _outline(item, depth - 1)) for key, item in value.items())
    if depth and isinstance(value, (list, tuple)):
        return frozenset(_outline(item, depth - 1) for item in value if not isinstance(item, str))
    return type(value)


def signature_function(model: torch.nn.Module) -> Function:
    """Holds for as long as the model has the same parts."""
    parts = list(model.modules())
    weights = list(parameters_of(model))
    tables = [vars(part)[name] for part in parts for name in _HOOK_TABLES]
    tables.extend(vars(torch.nn.modules.module)[f"_global{name}"] for name in _HOOK_TABLES)

    def signature_of(args: Any, kwargs: dict[str, Any]) -> Hashable:
        return (
            torch.is_grad_enabled(),
            is_in_autocast(),
            bytes([part.training for part in parts]),
            bytes([weight.requires_grad for weight in weights]),
            sum(map(len, tables)),
            tuple(map(_outline, args)),
            _outline(kwargs),
        )

    return signature_of
