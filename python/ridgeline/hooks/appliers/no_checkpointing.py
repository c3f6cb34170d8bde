"""Keeps a Transformers model's activations, rather than computing them again."""

from __future__ import annotations

from contextlib import AbstractContextManager
from typing import Any

import torch

from ..core.parts import checkpointing_switches
from ..core.patches import overriding
from ._applier import Declined, ModelApplier


class NoCheckpointing(ModelApplier):
    FIX = "no-checkpointing"
    lines = "TrainingArguments(..., gradient_checkpointing=False)"

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__(model)
        self._overrides = [(fields, name, False) for fields, name in checkpointing_switches(model)]
        if not self._overrides:
            raise Declined("the model has no switch for checkpointing that is on")

    def scope(self) -> AbstractContextManager[Any]:
        return overriding(self._overrides)


APPLIER = NoCheckpointing
