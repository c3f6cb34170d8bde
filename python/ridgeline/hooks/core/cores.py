"""How many of the machine's cores this process can count on."""

from __future__ import annotations

import contextlib
import math
import os
from pathlib import Path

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
