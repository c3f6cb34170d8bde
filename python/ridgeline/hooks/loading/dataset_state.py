"""All that making a batch can read: the dataset, its transforms, and the collate function."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch

from ..audit.cells import Binding, Native, TensorValues
from ..audit.reach import Reach, is_bulky
from ..audit.snapshot import Snapshot
from ..core import state
from . import rows


class CannotRunAhead(Exception):
    """The message says why a batch must be made in the main process, when it is asked for."""


class Reads(NamedTuple):
    """What one batch read, beyond the state that is compared whole."""

    rows: list[tuple[rows.Keys, int]]  # for each bulky container, the keys and their digest
    files: dict[str, Any]  # with the stamp of each


class Stamp(NamedTuple):
    inode: int
    size_bytes: int
    changed_ns: int  # which, unlike the time of modification, a copy cannot carry over


def stamp_of(path: str) -> Stamp | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return Stamp(status.st_ino, status.st_size, status.st_ctime_ns)


def _defaults(_: Any) -> Any:
    return os.getcwd(), str(torch.get_default_dtype())


class DatasetState:
    """As it is now. Raises `CannotRunAhead` if some of it cannot be seen."""

    def __init__(self, fetcher: Any) -> None:
        # In a dict of their own, so that a dataset that is a plain list can be stood in for too.
        self._roots = {"the dataset": fetcher.dataset, "collate_fn": fetcher.collate_fn}
        self.reach = Reach({"the loader": self._roots}, is_bulky)
        if self.reach.opaque:
            raise CannotRunAhead(
                f"the dataset uses {self.reach.opaque[0]}, which a fork would share"
            )
        self._bulky = list(self.reach.large.values())
        tensors = [cell.holder for cell in self.reach.cells if isinstance(cell, TensorValues)]
        if any(getattr(x, "is_cuda", False) for x in tensors + [x for _, x in self._bulky]):
            raise CannotRunAhead("the dataset holds tensors on the GPU")
        ambient = [
            Native(None, "the working folder or the default dtype", _defaults),
            Binding(state, "the seeding of a trial", "batch_seeding"),
        ]
        self._cells = [*self.reach.cells, *ambient]
        self._snapshot = Snapshot(self._cells)
        self._stand_ins: dict[int, rows.Recorded] = {}

    def first_change(self) -> str:
        """The name of something that has changed, bulky containers aside, or ""."""
        return self._snapshot.first_change()

    def record_reads(self, fetcher: Any) -> None:
        """For good, and so only in a worker."""
        self._stand_ins = {id(value): rows.Recorded(value) for _, value in self._bulky}
        self.reach.substitute(lambda value: self._stand_ins.get(id(value), value))
        fetcher.dataset = self._roots["the dataset"]
        self._snapshot = Snapshot(self._cells)

    def take_reads(self, files: dict[str, Any]) -> Reads:
        """Digested after the batch, so that a row which the batch wrote to will not match."""
        found = []
        for identity, stand_in in self._stand_ins.items():
            keys = rows.WHOLE if identity in self.reach.fixed else stand_in.keys_read
            found.append((keys, rows.digest(stand_in.container, keys)))
            stand_in.keys_read = []
        return Reads(found, files)

    def first_difference(self, reads: Reads) -> str:
        """The name of something that is not as a worker read it, or ""."""
        return next(iter(self._differences(reads)), "")

    def _differences(self, reads: Reads) -> Iterable[str]:
        for (name, container), (keys, digest) in zip(self._bulky, reads.rows):
            try:
                is_same = rows.digest(container, keys) == digest
            except Exception:  # it has shrunk, or holds something new that cannot be pickled
                is_same = False
            if not is_same:
                yield name
        yield from (path for path, stamp in reads.files.items() if stamp_of(path) != stamp)
