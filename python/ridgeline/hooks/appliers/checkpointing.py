"""Trades time for memory: each of a model's repeated blocks keeps its input, and runs again.

The second run must see all that the first one saw, and leave no trace. So the state that the block
can reach is rewound for it: statistics, counters, generators, caches, and settings that the script
has changed in between.
"""

from __future__ import annotations

import contextlib
import sys
import types
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch.utils.checkpoint import checkpoint

from ..audit import generators
from ..audit.cells import Cell, References
from ..audit.effects import muted
from ..audit.reach import Reach
from ..audit.snapshot import Snapshot
from ..core import state
from ..core.models import repeated_blocks
from ..core.parts import REPLICATED, Detour, checkpointing_switches, is_replicated
from ..core.patches import overriding
from ._applier import Declined, ModelApplier


def _copy_unless_learnt(tensor: torch.Tensor, memory: torch.Tensor) -> torch.Tensor | None:
    return None if tensor.requires_grad or type(tensor) is torch.nn.Parameter else memory.clone()


class _BlockSnapshot:
    """The state that a block can reach, but for its weights' values."""

    def __init__(self, references: Snapshot, others: list[Cell]) -> None:
        """The block's many references seldom change, so moments share a snapshot of them."""
        self._references, self._others = references, others
        self._snapshot = Snapshot(others, _copy_unless_learnt)
        on_host = generators.on_host()
        del on_host["torch"]  # which `checkpoint` rewinds
        self._generators = generators.States(on_host)

    def _restore(self) -> None:
        if self._references.first_change():
            self._references.restore()
        self._snapshot.restore_without_waiting()
        self._generators.restore()

    @contextlib.contextmanager
    def revisited(self) -> Iterator[None]:
        references = self._references
        if references.first_change():
            references = Snapshot(cell for cell, _ in references.saved)
        present = _BlockSnapshot(references, self._others)
        self._restore()
        try:
            with muted():
                yield
        finally:
            present._restore()


def _is_tensor_or_code(value: Any) -> bool:
    return isinstance(value, (torch.Tensor, type, types.FunctionType))


class _BlockState:
    """Reading a block's code is slow, so that is done again only when a reference changes."""

    def __init__(self, block: torch.nn.Module) -> None:
        self._block = block
        self._references: Snapshot | None = None
        self._others: list[Cell] = []
        self._names: set[str] = set()

    def moment(self, arguments: Any) -> _BlockSnapshot:
        roots = {"an argument": arguments}
        if self._references is None or self._references.first_change():
            reach = Reach({"the block": self._block})
            cells = [cell for cell in reach.cells if cell not in reach.library_cells]
            self._references = Snapshot(cell for cell in cells if isinstance(cell, References))
            self._others = [cell for cell in cells if not isinstance(cell, References)]
            self._names = Reach(roots, torch.is_tensor, names=reach.names).names
        in_arguments = Reach(roots, _is_tensor_or_code, names=self._names).cells
        return _BlockSnapshot(self._references, self._others + in_arguments)


class _Checkpointed(Detour):
    def __init__(self, block: torch.nn.Module) -> None:
        super().__init__(block)
        self._state = _BlockState(block)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        call = self.call  # the backward pass runs this one, whatever stands here by then
        if not torch.is_grad_enabled():
            return call(*args, **kwargs)
        moment = None if state.is_simulated else self._state.moment((args, kwargs))
        has_run = False

        def run(*inputs: Any) -> Any:
            nonlocal has_run
            is_again, has_run = has_run, True
            with moment.revisited() if is_again and moment else contextlib.nullcontext():
                return call(*inputs, **kwargs)

        return checkpoint(run, *args, use_reentrant=False)


def _blocks_of(model: torch.nn.Module) -> list[torch.nn.Module]:
    """Transformers marks its layers, of which an encoder and a decoder each have a list."""
    layers = sys.modules.get("transformers.modeling_layers")
    marked = getattr(layers, "GradientCheckpointingLayer", ())
    return [part for part in model.modules() if isinstance(part, marked)] or repeated_blocks(model)


class Checkpointing(ModelApplier):
    FIX = "checkpointing"
    SAVES_MEMORY = True

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__(model)
        blocks = _blocks_of(model)
        if is_replicated(model):
            raise Declined(REPLICATED)
        if checkpointing_switches(model):
            raise Declined("the model is checkpointed already")
        if len(blocks) < 2:
            raise Declined("the model has no list of blocks")
        if any(getattr(block, "inplace", False) for block in blocks):
            raise Declined("a block overwrites its input")
        self._detours = [_Checkpointed(block) for block in blocks]
        self.lines = (
            "model.gradient_checkpointing_enable()"
            if getattr(model, "supports_gradient_checkpointing", False)
            else "x = torch.utils.checkpoint.checkpoint(block, x, use_reentrant=False)"
        )

    def suits(self, args: Any, kwargs: dict[str, Any]) -> bool:
        return torch.is_grad_enabled()

    def scope(self) -> AbstractContextManager[Any]:
        return overriding([detour.override() for detour in self._detours])


APPLIER = Checkpointing
