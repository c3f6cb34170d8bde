"""Samples the lines of the job's own work between two ops.

A timer of the process's own CPU time does it. A sampling thread would take Python's lock, and so
lengthen the pauses that are being timed.
"""

from __future__ import annotations

import signal
import threading
from collections import Counter
from types import FrameType

from . import places
from .places import Scope

_INTERVAL_S = 0.002
_samples: Counter[tuple[Scope, ...]] = Counter()


def _sample(_signal: int, frame: FrameType | None) -> None:
    _samples[tuple(places.frames(frame))] += 1


def start() -> None:
    is_main = threading.current_thread() is threading.main_thread()
    if is_main and signal.getsignal(signal.SIGVTALRM) in (signal.SIG_DFL, _sample):
        signal.signal(signal.SIGVTALRM, _sample)
        signal.siginterrupt(signal.SIGVTALRM, False)
        signal.setitimer(signal.ITIMER_VIRTUAL, _INTERVAL_S, _INTERVAL_S)


def stop() -> None:
    if signal.getsignal(signal.SIGVTALRM) is _sample:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)


def forget() -> None:
    _samples.clear()


def divide(pause_ns: int, around: list[Scope]) -> list[tuple[list[Scope], int]]:
    """Among the stacks that were sampled within the frames `around`, which are open."""
    sampled = [(list(stack), count) for stack, count in dict(_samples).items()]
    inside = [(stack, count) for stack, count in sampled if stack[: len(around)] == around]
    total = sum(count for _, count in inside)
    return [(stack, pause_ns * count // total) for stack, count in inside] or [(around, pause_ns)]
