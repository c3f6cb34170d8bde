"""How many of the machine's cores this process can count on, and when one is enough."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import math
import os
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

MAX_SERIAL_BYTES = 2**24

_CGROUPS = Path("/sys/fs/cgroup")


def _quota() -> float:
    """A container sees all of its host's cores, whatever share of them it may use."""
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with contextlib.suppress(OSError, ValueError):  # as for "max"
            words = " ".join((_CGROUPS / name).read_text() for name in names).split()
            allowed_us, period_us = map(int, words)
            if allowed_us > 0:
                return allowed_us / period_us
    return math.inf


def own_cores() -> int:
    """The ranks on one machine share them evenly."""
    ranks = int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
    return max(1, int(min(len(os.sched_getaffinity(0)), _quota()) // ranks))


def limit_threads_as_pinning_will(loader: Any) -> None:
    """Call it before any work of ours on a loader's batches.

    A thread takes its count at its first parallel op, from whichever thread set one last. A
    loader's pinning thread sets 1, so the job's own thread often gets 1 too, and leaves the cores
    to the workers. An earlier op of ours would give it all the cores, and slow it five times.
    """
    starts_workers = loader.num_workers and loader._iterator is None
    if starts_workers and loader.pin_memory and torch.cuda.is_available():
        setter = threading.Thread(target=torch.set_num_threads, args=[1], name="ridgeline-threads")
        setter.start()
        setter.join()


@functools.cache
def _openmp() -> Any:
    """Asked directly, since `torch.set_num_threads` also starts a pool anew."""
    library = ctypes.PyDLL(torch._C.__file__)
    return library if hasattr(library, "omp_set_num_threads") else None


@contextlib.contextmanager
def serially(size_bytes: int = 0) -> Iterator[None]:
    """For ops on so much data. Waking the other threads can take a virtual machine 10 ms."""
    count = torch.get_num_threads()
    if count == 1 or size_bytes > MAX_SERIAL_BYTES or not _openmp():
        yield
        return
    _openmp().omp_set_num_threads(1)
    try:
        yield
    finally:
        _openmp().omp_set_num_threads(count)
