"""Times the job's DataLoaders, which run for real."""

from __future__ import annotations

import contextlib
import os
import statistics
from collections import Counter
from typing import Any

import torch
from torch.utils.data import get_worker_info
from torch.utils.data._utils import fetch
from torch.utils.data.dataloader import _BaseDataLoaderIter

from ..core.patches import Function, lasting
from .clock import own_ns
from .device import device
from .log import log

_batches: Counter[tuple[str, int]] = Counter()  # drawn in the steps, by timings' file and workers


def _timings_of(dataset: Any) -> str:
    return os.path.join(os.environ["RIDGELINE_SPOOL"], f"{type(dataset).__name__}.batches")


def _drawing(plain: Function) -> Function:
    def draw(iterator: Any) -> Any:
        workers, launches = iterator._num_workers, log.launches
        name = f"enumerate(DataLoader)#{type(iterator).__name__}.__next__"
        log.arrive()
        log.thread.annotations.append((name, "user_annotation", object()))
        log.arrive()
        log.leave()
        try:
            # Ops on the host are slower while the device watches, and most loaders need no GPU.
            with (
                device.off()
                if getattr(iterator, "_stays_on_host", False)
                else contextlib.nullcontext()
            ):
                batch = plain(iterator)
            iterator._stays_on_host = log.launches == launches
        finally:
            log.arrive(counts_pause=workers == 0)
            if workers:
                log.add("do", 1, "batch")
            log.thread.annotations.pop()
            log.leave()
        if workers and log.is_keeping:
            _batches[_timings_of(iterator._dataset), workers] += 1
        return batch

    return draw


def _fetching(plain: Function) -> Function:
    def fetch_batch(fetcher: Any, *args: Any) -> Any:
        if get_worker_info() is None:
            return plain(fetcher, *args)
        with device.off():
            start_ns = own_ns()
            batch = plain(fetcher, *args)
            spent_ns = own_ns() - start_ns
        with contextlib.suppress(OSError), open(_timings_of(fetcher.dataset), "a") as file:
            file.write(f"{spent_ns}\n")
        return batch

    return fetch_batch


def batch_period_ms(steps: int) -> float | None:
    """How often the workers could feed a step, if each had a core of its own."""
    for (path, workers), batches in _batches.most_common(1):
        with contextlib.suppress(OSError, ValueError), open(path) as file:
            return statistics.median(map(int, file)) / 1e6 * batches / steps / workers
    return None


def install() -> None:
    lasting.add(_BaseDataLoaderIter, "__next__", _drawing)
    for fetcher in (fetch._MapDatasetFetcher, fetch._IterableDatasetFetcher):
        lasting.add(fetcher, "fetch", _fetching)
    torch.utils.data.DataLoader.check_worker_number_rationality = lambda _: None
