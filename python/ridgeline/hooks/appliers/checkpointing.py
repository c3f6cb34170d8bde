"""Trades time for memory: each of a model's repeated blocks keeps its input, and runs again."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch.utils.checkpoint import checkpoint

from ..core.models import Call, Unsaved, repeated_blocks
from . import _ledger as ledger

LAYER = 30
FIX = "checkpointing"
SWITCHES = ("activation_checkpointing_enable", "gradient_checkpointing_enable")  # newer first


def _call_block(block: torch.nn.Module, *args: Any, **kwargs: Any) -> Any:
    if not torch.is_grad_enabled():
        return block._call_impl(*args, **kwargs)
    return checkpoint(functools.partial(block._call_impl, **kwargs), *args, use_reentrant=False)


def wrap(model: torch.nn.Module, call: Call) -> Call:
    owners = [m for m in model.modules() if getattr(m, "supports_gradient_checkpointing", False)]
    blocks = repeated_blocks(model)
    parts = [part for block in blocks for part in block.modules()]
    if owners:
        switch = next(name for name in SWITCHES if hasattr(owners[0], name))
        getattr(owners[0], switch)({"use_reentrant": False})
        ledger.applied(FIX, f"model.{switch}()")
    elif len(blocks) < 2:
        ledger.declined(FIX, "the model has no list of blocks")
    elif any(getattr(part, "track_running_stats", False) for part in parts):
        ledger.declined(FIX, "batch norm would update its statistics twice")
    elif any(getattr(block, "inplace", False) for block in blocks):
        ledger.declined(FIX, "a block overwrites its input")
    else:
        for block in blocks:
            block._compiled_call_impl = Unsaved(block, functools.partial(_call_block, block))
            block.__dict__["gradient_checkpointing"] = True
        ledger.applied(FIX, "x = torch.utils.checkpoint.checkpoint(block, x, use_reentrant=False)")
    return call
