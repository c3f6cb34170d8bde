"""Some of the job's state as it is now, to compare with later or to go back to."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator
from operator import is_
from typing import Any

import torch

from .cells import ABSENT, Binding, Cell, Items, Mapping, References, TensorValues

Copy = Callable[[torch.Tensor, torch.Tensor], "torch.Tensor | None"]


class _QuickCheck:
    """Compares the references of many cells in one pass of C, for a check in each step."""

    def __init__(self, saved: list[tuple[Cell, Any]]) -> None:
        self._is_sound = all(
            cell.holds(held) for cell, held in saved if isinstance(cell, References)
        )
        self._views: list[Any] = []
        self._lookups: list[tuple[Any, str]] = []
        self._others: list[tuple[Cell, Any]] = []
        for cell, held in saved:
            if isinstance(cell, (Items, Mapping)):
                self._views.extend(cell.live_views())
            elif isinstance(cell, Binding) and cell.names is not None:
                self._lookups.append((cell.names.get, cell.attribute))
            else:
                self._others.append((cell, held))
        self._lengths = list(map(len, self._views))
        self._filled_views = list(filter(len, self._views))  # most of a module's tables are empty
        self._references = list(self._live_references())

    def _live_references(self) -> Iterator[Any]:
        looked_up = [get(name, ABSENT) for get, name in self._lookups]
        return itertools.chain(looked_up, *self._filled_views)

    def passes(self) -> bool:
        return (
            self._is_sound
            and list(map(len, self._views)) == self._lengths
            and all(map(is_, self._live_references(), self._references))
            and all(cell.holds(held) for cell, held in self._others)
        )


class Snapshot:
    def __init__(
        self, cells: Iterable[Cell], copy: Copy = lambda _, memory: memory.clone()
    ) -> None:
        """`copy` is given each tensor and its memory. If it gives None, the values are not kept."""
        self.saved = [
            (cell, cell.read(lambda memory, of=cell.holder: copy(of, memory)))  # type: ignore[misc]
            if isinstance(cell, TensorValues)
            else (cell, cell.read())
            for cell in cells
        ]
        self._quick_check: _QuickCheck | None = None

    def with_readings_of(self, cells: list[Cell]) -> Snapshot:
        """A snapshot that has these cells as they are now, and shares all other readings."""
        combined, read_anew = Snapshot(cells), set(cells)
        combined.saved[:0] = [entry for entry in self.saved if entry[0] not in read_anew]
        return combined

    def changes(self) -> Iterator[tuple[Cell, Any]]:
        """Each cell that has changed, with what it held."""
        return ((cell, saved) for cell, saved in self.saved if not cell.holds(saved))

    def first_change(self) -> str:
        """The name of something that has changed, or ""."""
        self._quick_check = self._quick_check or _QuickCheck(self.saved)
        if self._quick_check.passes():
            return ""
        for cell, saved in self.changes():
            news = cell.news(saved) if isinstance(cell, References) else []
            return news[0][0] if news else cell.name
        self._quick_check = None  # equal values have been assigned
        return ""

    def restore(self) -> None:
        for cell, saved in self.changes():
            cell.write(saved)

    def restore_without_waiting(self) -> None:
        """Writes each kept tensor, since comparing one would wait for the GPU."""
        for cell, saved in self.saved:
            is_kept_tensor = isinstance(cell, TensorValues) and saved.values is not None
            if is_kept_tensor or not cell.holds(saved):
                cell.write(saved)
