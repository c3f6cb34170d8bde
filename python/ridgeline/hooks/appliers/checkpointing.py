"""Trades time for memory: each of a model's repeated blocks keeps its input, and runs again.

The second run must see all that the first one saw, and leave no trace. So the state that the block
can reach is rewound for it: statistics, counters, generators, caches, and settings that the script
has changed in between.
"""

from __future__ import annotations

import contextlib
import sys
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
from ..core.parts import REPLICATED, Detour, call_override, checkpointing_switches, is_replicated
from ..core.patches import overriding
from ._applier import Declined, ModelApplier


class _Moment:
    """The state that a block can reach, but for its weights' values."""

    def __init__(self, cells: list[Cell]) -> None:
        self._cells = cells
        self._snapshot = Snapshot(cells, self._copy)
        on_host = generators.on_host()
        del on_host["torch"]  # which `checkpoint` rewinds
        self._generators = generators.States(on_host)

    @staticmethod
    def _copy(tensor: torch.Tensor, memory: torch.Tensor) -> torch.Tensor | None:
        return (
            None if tensor.requires_grad or type(tensor) is torch.nn.Parameter else memory.clone()
        )

    def _restore(self) -> None:
        self._snapshot.restore_without_waiting()
        self._generators.restore()

    @contextlib.contextmanager
    def revisited(self) -> Iterator[None]:
        present = _Moment(self._cells)
        self._restore()
        try:
            with muted():
                yield
        finally:
            present._restore()


class _BlockState:
    """Finding what a block reaches is slow, so it is found again only when a reference changes."""

    def __init__(self, block: torch.nn.Module) -> None:
        self._block = block
        self._cells: list[Cell] = []
        self._references: Snapshot | None = None

    def cells(self, arguments: Any) -> list[Cell]:
        if self._references is None or self._references.first_change():
            self._cells = Reach({"the block": self._block}).cells
            self._references = Snapshot(c for c in self._cells if isinstance(c, References))
        return self._cells + Reach({"an argument": arguments}, is_large=torch.is_tensor).cells


class _Checkpointed(Detour):
    def __init__(self, block: torch.nn.Module, block_state: _BlockState) -> None:
        super().__init__(block)
        self._state = block_state

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        call = self.call  # the backward pass runs this one, whatever stands here by then
        if not torch.is_grad_enabled():
            return call(*args, **kwargs)
        moment = None if state.is_simulated else _Moment(self._state.cells((args, kwargs)))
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
    LAYER = 30
    SAVES_MEMORY = True

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__(model)
        self._states = {block: _BlockState(block) for block in _blocks_of(model)}
        if is_replicated(model):
            raise Declined(REPLICATED)
        if checkpointing_switches(model):
            raise Declined("the model is checkpointed already")
        if len(self._states) < 2:
            raise Declined("the model has no list of blocks")
        if any(getattr(block, "inplace", False) for block in self._states):
            raise Declined("a block overwrites its input")
        self.lines = (
            "model.gradient_checkpointing_enable()"
            if getattr(model, "supports_gradient_checkpointing", False)
            else "x = torch.utils.checkpoint.checkpoint(block, x, use_reentrant=False)"
        )

    def suits(self, args: Any, kwargs: dict[str, Any]) -> bool:
        return torch.is_grad_enabled()

    def scope(self) -> AbstractContextManager[Any]:
        states = self._states.items()
        return overriding([call_override(block, _Checkpointed(block, of)) for block, of in states])


APPLIER = Checkpointing
