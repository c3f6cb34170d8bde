"""Decides how many workers a loader that has some of its own may have, and needs."""

from __future__ import annotations

import math
import os
import random
import re
import shutil
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch.utils.data._utils.fetch import _MapDatasetFetcher

from ..core.tensors import tensors_in
from .dataset_state import CannotRunAhead, DatasetState
from .forecast import stock_parts
from .worker import Worker

PROBED_ITEMS = 2
FIRST_STEP_S = 0.005  # supposed, until a pass has been timed
HEADROOM = 1.5  # so the count grows from pass to pass for as long as the workers limit the job
MIN_BATCHES_EACH = 4  # in a pass, or a worker does not repay its start
MEMORY_SHARE = 0.5  # of what is free, for the further workers


class BatchCost(NamedTuple):
    seconds: float
    size_bytes: float


def probe(loader: Any) -> BatchCost:
    """A loader's own workers each have a copy of the dataset, and run ahead of the job. More of
    them give the same only if no batch depends on another, or on which worker makes it. Otherwise
    this raises `CannotRunAhead`."""
    if not stock_parts(loader._index_sampler):
        raise CannotRunAhead("more workers would run further ahead of the job's own sampler")
    fetcher = _MapDatasetFetcher(loader.dataset, loader._auto_collation, loader.collate_fn, False)
    dataset = DatasetState(fetcher)
    if "get_worker_info" in dataset.reach.names:
        raise CannotRunAhead("the dataset asks which worker it is in")
    generators: Any = (random.Random, torch.Generator)
    if numpy := sys.modules.get("numpy.random"):
        generators += (numpy.RandomState, numpy.BitGenerator)
    if own := [cell.name for cell in dataset.reach.cells if isinstance(cell.holder, generators)]:
        raise CannotRunAhead(f"each further worker would repeat the draws of {own[0]}")
    indices = list(range(min(PROBED_ITEMS, len(loader.dataset))))
    worker = Worker(fetcher, dataset)
    try:
        for _ in range(2):  # of which the first warms up
            worker.ask(indices if loader._auto_collation else 0, {})
            made = worker.take()
    finally:
        worker.stop()
    scale = getattr(loader.batch_sampler, "batch_size", len(indices)) / len(indices)
    return BatchCost(scale * made.making_s, scale * sum(x.nbytes for x in tensors_in(made.batch)))


def _kilobytes(path: str, field: str) -> int:
    found = re.search(rf"^{field}:\s*(\d+)", Path(path).read_text(), re.MULTILINE)
    return int(found[1]) if found else 0


def _free_bytes() -> int:
    free_bytes = 1024 * _kilobytes("/proc/meminfo", "MemAvailable")
    try:  # a container may have less
        limit, used = (
            int(Path("/sys/fs/cgroup/memory." + n).read_text()) for n in ("max", "current")
        )
    except (OSError, ValueError):
        return free_bytes
    return min(free_bytes, limit - used)


def _room_for_workers(batches_bytes: float) -> int:
    """Each holds its batches in /dev/shm, and may come to copy all of this process's memory."""
    own_bytes = 1024 * _kilobytes("/proc/self/status", "VmRSS")
    rooms = (
        shutil.disk_usage("/dev/shm").free / max(1, batches_bytes),
        _free_bytes() / max(1, own_bytes),
    )
    return int(MEMORY_SHARE * min(rooms) / int(os.environ.get("LOCAL_WORLD_SIZE", "1")))


class OwnWorkers:
    """One loader's, from pass to pass."""

    def __init__(self) -> None:
        self._cost: BatchCost | None = None
        self._began_s: float | None = None
        self._is_ruled_out = False

    def count_for_pass(self, loader: Any, max_count: int) -> int:
        """No fewer than its own. May raise as `probe` does, once."""
        last_s, self._began_s = self._began_s, time.perf_counter()
        if self._is_ruled_out:
            return loader.num_workers
        self._is_ruled_out = True
        max_count = min(max_count, len(loader) // MIN_BATCHES_EACH)
        if max_count <= loader.num_workers:
            return loader.num_workers
        step_s = FIRST_STEP_S if last_s is None else (self._began_s - last_s) / len(loader)
        if not self._cost or HEADROOM * self._cost.seconds > step_s * loader.num_workers:
            self._cost = probe(loader)  # again, since the dataset may have changed
        self._is_ruled_out = False
        room = _room_for_workers((1 + loader.prefetch_factor) * self._cost.size_bytes)
        needed = math.ceil(HEADROOM * self._cost.seconds / step_s)
        return max(loader.num_workers, min(needed, max_count, room))
