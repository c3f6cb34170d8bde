"""Times the job's own work, leaving out what other processes on this machine take from it."""

from __future__ import annotations

import contextlib
import gc
import os
import threading
import time
from typing import Any


class _Thread(threading.local):
    process = 0
    statistics: int | None = None


_thread = _Thread()
_collecting_ns = 0


def _waited_for_core_ns() -> int:
    if _thread.process != os.getpid():
        _thread.process, _thread.statistics = os.getpid(), None
        with contextlib.suppress(OSError):
            _thread.statistics = os.open("/proc/thread-self/schedstat", os.O_RDONLY)
    if _thread.statistics is None:
        return 0
    try:
        return int(os.pread(_thread.statistics, 80, 0).split()[1])
    except (OSError, ValueError, IndexError):  # the job has closed it
        _thread.statistics = None
        return 0


def _note_collection(phase: str, _details: Any) -> None:
    """Most of what the collector goes through is ours."""
    global _collecting_ns
    _collecting_ns += time.thread_time_ns() * (-1 if phase == "start" else 1)


gc.callbacks.append(_note_collection)


def own_ns() -> int:
    return time.perf_counter_ns() - _waited_for_core_ns() - _collecting_ns
