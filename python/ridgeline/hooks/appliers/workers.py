"""Gives loaders workers. Each is changed as it starts to iterate, whichever library built it."""

from __future__ import annotations

import itertools
import multiprocessing
import weakref
from typing import Any

from torch.utils.data import DataLoader, IterableDataset

from ..core.patches import APPLIES, lasting
from . import _ledger as ledger

USUAL_WORKERS = 8
_OUTLINE_DEPTH = 5  # loader, subset, dataset, transform, its setting
_OUTLINE_ITEMS = 8


def _outline(value: Any, depth: int = _OUTLINE_DEPTH) -> Any:
    """Differs after `set_epoch`, a new transform or a shuffle, and is quick for any dataset."""
    if value is None or isinstance(value, (int, float, str)):
        return value
    if depth == 0:
        return id(value)
    if hasattr(value, "__array__") and getattr(value, "ndim", 0) > 0:
        corner = value[(slice(_OUTLINE_ITEMS),) + (slice(1),) * (value.ndim - 1)]
        return id(value), getattr(value, "_version", None) or repr(corner)
    if isinstance(value, (list, tuple)):
        return len(value), [_outline(item, depth - 1) for item in value[:_OUTLINE_ITEMS]]
    fields = value if isinstance(value, dict) else getattr(value, "__dict__", {})
    first = itertools.islice(fields.values(), 8 * _OUTLINE_ITEMS)
    return id(value), len(fields), [_outline(field, depth - 1) for field in first]


def install(amount: int) -> None:
    count = amount or USUAL_WORKERS
    outlines: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()

    def keep_workers(loader: Any) -> None:
        """They hold a copy of the dataset, and serve one loop at a time."""
        try:
            outline = _outline((loader.dataset, loader.collate_fn))
        except Exception:
            outline = object()  # unlike any other
        last = loader._iterator
        if last is not None and (outline != outlines[loader] or last._tasks_outstanding > 0):
            loader._iterator = None
        outlines[loader] = outline

    def change(loader: Any) -> None:
        if loader in outlines:
            keep_workers(loader)
        elif isinstance(loader.dataset, IterableDataset):
            ledger.declined("workers", "each worker would repeat an IterableDataset's items")
        elif loader.num_workers >= count:
            ledger.declined("workers", f"the loader has {loader.num_workers} already")
        elif not multiprocessing.current_process().daemon:
            loader.num_workers = count
            loader.prefetch_factor = loader.prefetch_factor or 2
            # A script that had no workers may have no `if __name__ == "__main__"` either.
            loader.multiprocessing_context = loader.multiprocessing_context or "fork"
            if not loader.persistent_workers:
                vars(loader)["persistent_workers"] = True  # its setter refuses
                keep_workers(loader)
            how = f"DataLoader(..., num_workers={count}, persistent_workers=True)"
            ledger.applied("workers", how)

    lasting.before(DataLoader, "__iter__", change, APPLIES)
