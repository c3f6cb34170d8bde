"""Finds the parts of a model that graphs can replay, where the whole of it cannot be captured."""

from __future__ import annotations

import traceback
from collections.abc import Iterator

import torch

from ...core.models import Call

LEAST_LAYERS = 4  # in a part whose launches cost more than a replay


def parts_around(model: torch.nn.Module, obstacle: Exception) -> list[torch.nn.Module]:
    """The outermost modules that are of no class that was running when the capture failed."""
    owners = (frame.f_locals.get("self") for frame, _ in traceback.walk_tb(obstacle.__traceback__))
    blocked = {type(owner) for owner in owners}
    blocked |= {torch.nn.ModuleList, torch.nn.ModuleDict}  # which are never called

    def parts_of(module: torch.nn.Module) -> Iterator[torch.nn.Module]:
        for part in module.children():
            if type(part) in blocked:
                yield from parts_of(part)
            elif sum(not layer._modules for layer in part.modules()) >= LEAST_LAYERS:
                yield part

    return list(dict.fromkeys(parts_of(model)))


def _is_checkpointed() -> bool:
    frames = traceback.walk_stack(None)
    return any(frame.f_globals.get("__name__") == "torch.utils.checkpoint" for frame, _ in frames)


def unless_checkpointed(graphed: Call, plain: Call) -> Call:
    """The backward pass would run it again with no graph, and with other random numbers."""
    return lambda *args, **kwargs: (plain if _is_checkpointed() else graphed)(*args, **kwargs)
