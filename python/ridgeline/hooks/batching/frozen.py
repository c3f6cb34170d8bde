"""A dataset as a loader's own workers would see it: as it was when they started."""

from __future__ import annotations

import contextlib
import copy
import ctypes
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from ..audit.natives import ATOMS
from ..audit.reach import Reach, is_bulky
from ..audit.snapshot import Snapshot
from .values import Unbatchable

MAX_COPIED_BYTES = 2**30


def _has_same_bytes(array: Any, earlier: Any) -> bool:
    """Which is several times quicker to learn than a new copy is to make."""
    if type(array) is not np.ndarray or type(earlier) is not np.ndarray or array.dtype.hasobject:
        return False
    if len({(x.shape, x.strides, x.dtype) for x in (array, earlier)}) > 1:
        return False
    addresses = (ctypes.c_void_p(x.ctypes.data) for x in (array, earlier))
    return ctypes.CDLL(None).memcmp(*addresses, ctypes.c_size_t(array.nbytes)) == 0


def _copy_of(container: Any, earlier: Any) -> Any:
    if torch.is_tensor(container):
        return container.clone()
    if _has_same_bytes(container, earlier):
        return earlier
    if hasattr(container, "nbytes") or set(map(type, container)) <= ATOMS:
        return copy.copy(container) if type(container) is not dict else copy.deepcopy(container)
    raise Unbatchable("the loader has workers, and its dataset is too intricate to copy")


class Frozen:
    """Bulky containers are copied, and all else is kept in a snapshot. Raises `Unbatchable`."""

    def __init__(self, loader: Any, earlier: Frozen | None) -> None:
        if loader.worker_init_fn is not None:
            raise Unbatchable("the loader's worker_init_fn would not run")
        self.dataset = loader.dataset
        self._reach = reach = Reach({"the dataset": self.dataset}, is_bulky)
        bulky = [container for _, container in reach.large.values()]
        held = bulky + [cell.holder for cell in reach.cells]
        if any(x.is_shared() if torch.is_tensor(x) else type(x).__name__ == "memmap" for x in held):
            raise Unbatchable("the loader's workers share the dataset's memory")
        if (
            reach.fixed - {id(self.dataset)}
            or sum(getattr(x, "nbytes", 0) for x in bulky) > MAX_COPIED_BYTES
        ):
            raise Unbatchable("the loader has workers, and its dataset cannot be copied for them")
        old = earlier.copies if earlier else {}
        self.copies: dict[int, Any] = {id(x): _copy_of(x, old.get(id(x))) for x in bulky}
        self._cells = [cell for cell in reach.cells if cell not in reach.library_cells]
        self._then = Snapshot(self._cells)

    def for_sandbox(self) -> contextlib.AbstractContextManager[None]:
        """For code that is given the copies in any case."""
        return self.revisited() if self._then.first_change() else contextlib.nullcontext()

    @contextlib.contextmanager
    def revisited(self) -> Iterator[None]:
        now = Snapshot(self._reach.cells)
        try:
            self._then.restore()
            self._reach.substitute(lambda value: self.copies.get(id(value), value))
            yield
        finally:
            now.restore()
