"""DeepSpeed would compile its own ops. PyTorch's fused Adam stands for its one."""

from __future__ import annotations

import types
from typing import Any

import torch

from ..core.imports import when_imported
from . import notes


def _adam(_chunk: int, _overflow: Any, lists: list[list[torch.Tensor]], *_: Any) -> None:
    gradients, weights, means, squares = lists
    settings = {"lr": 1e-3, "beta1": 0.9, "beta2": 0.999, "weight_decay": 0.0, "eps": 1e-8}
    steps = [weights[0].new_empty((), dtype=torch.float32)] * len(weights)
    torch._fused_adamw_(
        weights, gradients, means, squares, [], steps, **settings, amsgrad=False, maximize=False
    )


def _load(builder: Any, *_: Any, **__: Any) -> Any:
    if builder.name != "fused_adam":
        notes.refuse(f"it uses DeepSpeed's op {builder.name}, whose work is not modelled")
    return types.SimpleNamespace(multi_tensor_adam=_adam)


def install() -> None:
    when_imported(
        "deepspeed.ops.op_builder.builder", lambda module: setattr(module.OpBuilder, "load", _load)
    )
