"""Compiles each model, and goes on without that if it fails."""

from __future__ import annotations

from typing import Any

import torch

from ..core.models import Call
from . import _ledger as ledger

LAYER = 40


def wrap(model: torch.nn.Module, call: Call) -> Call:
    from torch._dynamo.eval_frame import OptimizedModule
    from torch._dynamo.exc import TorchDynamoException

    if any(isinstance(part, OptimizedModule) for part in model.modules()):
        ledger.declined("compile", "the model is compiled already")
        return call
    compiled: Call | None = torch.compile(call)
    ledger.applied("compile", "model.compile()", model)

    def call_compiled(*args: Any, **kwargs: Any) -> Any:
        nonlocal compiled
        if compiled is not None:
            try:
                return compiled(*args, **kwargs)
            except TorchDynamoException as error:
                ledger.failed("compile", error, model)
                compiled = None
        return call(*args, **kwargs)

    return call_compiled
