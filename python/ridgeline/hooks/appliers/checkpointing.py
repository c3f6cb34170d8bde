"""Trades time for memory: each of a model's repeated blocks keeps its input, and runs again."""

from __future__ import annotations

import torch

from ..core.models import Call, repeated_blocks
from ..core.parts import REPLICATED, add_checkpoint, is_replicated
from . import _ledger as ledger

LAYER = 30
FIX = "checkpointing"
SWITCHES = ("activation_checkpointing_enable", "gradient_checkpointing_enable")  # newer first


def wrap(model: torch.nn.Module, call: Call) -> Call:
    owners = [m for m in model.modules() if getattr(m, "supports_gradient_checkpointing", False)]
    blocks = repeated_blocks(model)
    parts = [part for block in blocks for part in block.modules()]
    if owners:
        switch = next(name for name in SWITCHES if hasattr(owners[0], name))
        getattr(owners[0], switch)({"use_reentrant": False})
        ledger.applied(FIX, f"model.{switch}()")
    elif is_replicated(model):
        ledger.declined(FIX, REPLICATED)
    elif len(blocks) < 2:
        ledger.declined(FIX, "the model has no list of blocks")
    elif any(getattr(part, "track_running_stats", False) for part in parts):
        ledger.declined(FIX, "batch norm would update its statistics twice")
    elif any(getattr(block, "inplace", False) for block in blocks):
        ledger.declined(FIX, "a block overwrites its input")
    else:
        for block in blocks:
            add_checkpoint(block)
        ledger.applied(FIX, "x = torch.utils.checkpoint.checkpoint(block, x, use_reentrant=False)")
    return call
