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

from ..core.models import Call
from . import generators
from .cells import Binding, Cell, References, TensorValues, geometry_of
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
    """Their values, taken with one launch for each dtype into copies that last."""

    def __init__(self, cells: list[Cell]) -> None:
        self._tensors = [cell.holder for cell in cells]
        self._forms = self._read_forms()
        with torch.inference_mode(False):  # later calls write to the copies
            self.snapshot = Snapshot(cells)
        groups: dict[Any, tuple[list[Any], list[Any]]] = defaultdict(lambda: ([], []))
        for _, saved in self.snapshot.saved:
            copies, memories = groups[saved.memory.device, saved.memory.dtype]
            copies.append(saved.values)
            memories.append(saved.memory)
        self._groups = list(groups.values())

    def retake(self) -> bool:
        """False if a buffer has moved or changed its form."""
        if self._read_forms() != self._forms:
            return False
        for copies, memories in self._groups:
            torch._foreach_copy_(copies, memories)
        return True

    def _read_forms(self) -> list[Any]:
        return [(geometry_of(x), x.requires_grad) for x in self._tensors]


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
        self._covered: dict[int, Any] = {}  # by id, values in those that need no walk
        self._buffers = _Buffers(self._buffer_cells)
        self._placed: tuple[Snapshot, generators.States] | None = None

    def place(self, args: Any, kwargs: dict[str, Any]) -> None:
        if self._steady.first_change():
            moved = {cell for cell, _ in self._steady.changes()}
            self._restless.extend(moved)
            held = [value for cell in moved for value in cell.read()]
            self._covered.update((id(value), value) for value in held if self._is_covered(value))
            self._steady = Snapshot(cell for cell, _ in self._steady.saved if cell not in moved)
        cells = list(filter(_is_small, self._restless))
        covered, tables = self._covered, (c.read() for c in cells if isinstance(c, References))
        held = [value for table in tables for value in table if id(value) not in covered]
        if new := tuple(filter(self._is_new, (*args, *kwargs.values(), *held))):
            cells += Reach({"an argument": new}, _is_left_out, names=self._names).cells
        states = generators.States(generators.everywhere())
        if not self._buffers.retake():
            self._buffers = _Buffers(self._buffer_cells)
        self._placed = Snapshot(cells), states

    def lift(self) -> None:
        """So that it holds none of a call's arguments between calls."""
        self._placed = None

    def take_back(self, call: Call, args: Any, kwargs: dict[str, Any]) -> bool:
        """False if a dry run of `call` from there fails too. Raises `Irreversible` if it writes to
        what was not kept. In both cases all stays as the failed call left it."""
        assert self._placed
        restless, states = self._placed
        snapshots = self._steady, restless, self._buffers.snapshot
        kept = [cell for snapshot in snapshots for cell, _ in snapshot.saved]
        with contextlib.ExitStack() as after_failure:
            after_failure.callback(Snapshot(kept).restore)
            after_failure.callback(generators.States(generators.everywhere()).restore)
            for part in (*snapshots, states):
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

    def _is_covered(self, value: Any) -> bool:
        """As are a layer's other attributes, when a hook has set one."""
        if type(value) is tuple:
            return all(type(part) in ATOMS for part in value)
        return type(value) in ATOMS or id(getattr(value, "__dict__", value)) in self._holders

    def _is_new(self, value: Any) -> bool:
        if type(value) in ATOMS or _is_left_out(value):
            return False
        return id(getattr(value, "__dict__", value)) not in self._holders
