"""How many of the machine's cores this process can count on, and when one is enough."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import math
import os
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
