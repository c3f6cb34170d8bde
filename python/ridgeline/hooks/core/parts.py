"""Changes how a model's parts are called, in the slot that `Module.compile` uses."""

from __future__ import annotations

from typing import Any

import torch

from .models import Call
from .patches import Override

_SLOT = "_compiled_call_impl"
REPLICATED = "nn.DataParallel runs the model on several GPUs"


class Detour:
    """Stands in a part's slot, and calls what stood there in a way of its own."""

    def __init__(self, part: torch.nn.Module) -> None:
        self._part = part
        self.call: Call = part._call_impl

    def override(self) -> Override:
        fields = vars(self._part)
        if fields.get(_SLOT) is not self:
            self.call = fields.get(_SLOT) or self._part._call_impl
        return fields, _SLOT, self


def has_detour(part: torch.nn.Module) -> bool:
    return isinstance(vars(part).get(_SLOT), Detour)


def call_override(part: torch.nn.Module, call: Any) -> Override:
    """A detour that is there stays outermost."""
    return (
        (vars(vars(part)[_SLOT]), "call", call) if has_detour(part) else (vars(part), _SLOT, call)
    )


def is_compiled(model: torch.nn.Module) -> bool:
    """By the script, in whole or in part."""
    return any(vars(part).get(_SLOT) or hasattr(part, "_orig_mod") for part in model.modules())


def is_replicated(model: torch.nn.Module) -> bool:
    """A replica on another GPU inherits the slot, and would run on the first GPU's weights."""
    parallel = (part for part in model.modules() if isinstance(part, torch.nn.DataParallel))
    return any(len(part.device_ids) > 1 for part in parallel)


def checkpointing_switches(model: torch.nn.Module) -> list[tuple[dict[str, Any], str]]:
    """Those of Transformers that are on, each as a part's attributes and a name."""
    names = ("gradient_checkpointing", "activation_checkpointing")
    tables = [vars(part) for part in model.modules()]
    return [(fields, name) for fields in tables for name in names if fields.get(name) is True]
