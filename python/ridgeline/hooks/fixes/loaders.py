"""workers. Loaders are changed as they start to iterate, whichever library built them."""

from __future__ import annotations

import functools
import multiprocessing
from collections.abc import Callable
from typing import Any

from torch.utils.data import DataLoader, IterableDataset

from . import ledger


def before_iterating(change: Callable[[Any], None]) -> None:
    plain_iter = DataLoader.__iter__

    @functools.wraps(plain_iter)
    def iterate(loader: Any) -> Any:
        change(loader)
        return plain_iter(loader)

    DataLoader.__iter__ = iterate


def add_workers(count: int) -> None:
    def change(loader: Any) -> None:
        if isinstance(loader.dataset, IterableDataset):
            ledger.declined("workers", "each worker would repeat an IterableDataset's items")
        elif loader.num_workers >= count:
            ledger.declined("workers", f"the loader has {loader.num_workers} already")
        elif not multiprocessing.current_process().daemon:
            loader.num_workers = count
            loader.prefetch_factor = loader.prefetch_factor or 2
            # A script that had no workers may have no `if __name__ == "__main__"` either.
            loader.multiprocessing_context = loader.multiprocessing_context or "fork"
            ledger.applied("workers", f"DataLoader(..., num_workers={count})")

    before_iterating(change)
