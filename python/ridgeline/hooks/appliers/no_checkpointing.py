"""Keeps a Transformers model's activations, rather than computing them again."""

from __future__ import annotations

import torch

from ..core.models import Call
from . import _ledger as ledger

LAYER = 25
FIX = "no-checkpointing"


def wrap(model: torch.nn.Module, call: Call) -> Call:
    ledger.declined(FIX, "the model has no switch for checkpointing that is on")
    for part in model.modules():
        for switch in ("gradient_checkpointing", "activation_checkpointing"):
            if vars(part).get(switch) is True:
                setattr(part, switch, False)
                ledger.applied(FIX, "TrainingArguments(..., gradient_checkpointing=False)")
    return call
