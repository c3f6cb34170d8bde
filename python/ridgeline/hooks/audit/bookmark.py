"""Takes back a call of a model that has failed half-way, so that it can be made again.

It is placed before each call, and so keeps only what is cheap to keep: references, small buffers
and the generators. A call that writes to anything else, such as a weight, cannot be taken back.
"""

from __future__ import annotations

import contextlib
import types
from collections import defaultdict
from typing import Any

import torch
from torch._utils import _flatten_dense_tensors, _unflatten_dense_tensors

from ..core.models import Call
from . import generators
from .cells import Binding, Cell, References, TensorValues
from .dry_run import DryRuns, Variant, reach_of_call
from .effects import Irreversible
from .natives import ATOMS
from .reach import Reach, is_bulky
from .snapshot import Snapshot


def _is_left_out(value: Any) -> bool:
    return isinstance(value, (torch.Tensor, type, types.FunctionType)) or is_bulky(value)


def _is_small(cell: Cell) -> bool:
    return isinstance(cell, Binding) or not is_bulky(cell.holder)


class _Buffers:
    """Their values, taken with one launch for each dtype."""

    def __init__(self, cells: list[Cell]) -> None:
        self.snapshot = Snapshot(cells, lambda *_: None)
        groups = defaultdict(list)
        for _, saved in self.snapshot.saved:
            groups[saved.memory.device, saved.memory.dtype].append(saved)
        self._copies = [
            # A lone tensor would be viewed, and not copied.
            (group, _flatten_dense_tensors([saved.memory for saved in [*group, group[0]]]))
            for group in groups.values()
        ]

    def restore(self) -> None:
        for group, flat in self._copies:
            pieces = _unflatten_dense_tensors(flat, [saved.memory for saved in group])
            for saved, values in zip(group, pieces):
                saved.values = values
        self.snapshot.restore()


class Bookmark:
    def __init__(self, model: torch.nn.Module) -> None:
        self._model = model
        reach = reach_of_call(model, ())
        self._names, self._holders = reach.names, {id(cell.holder) for cell in reach.cells}
        cells = list(filter(_is_small, reach.cells))
        self._buffer_cells: list[Cell] = [
            cell
            for cell in cells
            if isinstance(cell, TensorValues) and not isinstance(cell.holder, torch.nn.Parameter)
        ]
        # Most references never change, and one reading of them serves for every call.
        self._steady = Snapshot(cell for cell in cells if isinstance(cell, References))
        self._restless = [c for c in cells if not isinstance(c, (References, TensorValues))]
        self._placed: tuple[Snapshot, _Buffers, generators.States] | None = None

    def place(self, args: Any, kwargs: dict[str, Any]) -> None:
        if self._steady.first_change():
            moved = {cell for cell, _ in self._steady.changes()}
            self._restless.extend(moved)
            self._steady = Snapshot(cell for cell, _ in self._steady.saved if cell not in moved)
        cells = list(filter(_is_small, self._restless))
        held = [value for cell in cells if isinstance(cell, References) for value in cell.read()]
        if new := tuple(filter(self._is_new, (*args, *kwargs.values(), *held))):
            cells += Reach({"an argument": new}, _is_left_out, names=self._names).cells
        states = generators.States(generators.everywhere())
        self._placed = Snapshot(cells), _Buffers(self._buffer_cells), states

    def lift(self) -> None:
        """So that it holds none of the job's memory between calls."""
        self._placed = None

    def take_back(self, call: Call, args: Any, kwargs: dict[str, Any]) -> bool:
        """False if a dry run of `call` from there fails too. Raises `Irreversible` if it writes to
        what was not kept. In both cases all stays as the failed call left it."""
        assert self._placed
        restless, buffers, states = self._placed
        snapshots = self._steady, restless, buffers.snapshot
        kept = [cell for snapshot in snapshots for cell, _ in snapshot.saved]
        with contextlib.ExitStack() as after_failure:
            after_failure.callback(Snapshot(kept).restore)
            after_failure.callback(generators.States(generators.everywhere()).restore)
            for part in (self._steady, restless, buffers, states):
                part.restore()
            try:
                runs = DryRuns(self._model, args, kwargs)
                written = runs.run(call, Variant(), contextlib.nullcontext()).written
            except Exception:
                return False
            if lost := written.keys() - {cell.key for cell in kept}:
                raise Irreversible(f"writes to {min(written[key] for key in lost)}")
            after_failure.pop_all()
        return True

    def _is_new(self, value: Any) -> bool:
        if type(value) in ATOMS or _is_left_out(value):
            return False
        return id(getattr(value, "__dict__", value)) not in self._holders
