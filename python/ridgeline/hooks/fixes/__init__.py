"""Applies fixes to a job from outside. src/tune/applicable.cpp lists the same ids."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from . import (
    allocator,
    checkpoints,
    graphs,
    layers,
    ledger,
    loaders,
    optimizers,
    precision,
    uploads,
)

if TYPE_CHECKING:
    from ..models import Call, Wrap

# From the innermost wrapper of a model's call to the outermost.
_TO_MODELS: dict[str, Wrap] = {
    "tf32": precision.allow_tf32,
    "fused-attention": layers.fuse_attention,
    "checkpointing": checkpoints.checkpoint_blocks,
    "compile": layers.compile_model,
    "channels-last": layers.put_channels_last,
    "bf16": precision.cast_to_bf16,
    "amp": precision.autocast,
    "cuda-graphs": graphs.GraphedCall,
}


def _guarded(fix: str, model: Any, call: Call) -> Call:
    try:
        return _TO_MODELS[fix](model, call)
    except Exception as error:
        ledger.failed(fix, error, model)
        return call


def install(choices: str) -> list[Wrap]:
    """Takes ids such as "amp,workers=4". Returns the wrappers of those that act on models."""
    amounts = dict(choice.partition("=")[::2] for choice in choices.split(",") if choice)
    to_process: dict[str, Callable[[], None]] = {
        "fused-optimizer": optimizers.fuse,
        "workers": lambda: loaders.add_workers(int(amounts["workers"] or 8)),
        "pinned": uploads.pin,
        "prefetch": uploads.prefetch,
        "memory-pool": allocator.keep_memory,
    }
    ledger.asked.extend(amounts)
    for fix, apply in to_process.items():
        if fix in amounts:
            apply()
    return [functools.partial(_guarded, fix) for fix in _TO_MODELS if fix in amounts]
