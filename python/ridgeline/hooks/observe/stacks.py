"""Samples one thread's Python stack from another.

The sampler must wait for Python's lock, which PyTorch gives up in each op. Left at that, all plain
Python would be charged to the next op. So the interval after which a waiting thread is given the
lock is shortened while sampling.
"""

from __future__ import annotations

import _thread
import contextlib
import gc
import os
import random
import signal
import sys
import time
from collections.abc import Callable, Iterator
from types import CodeType, FrameType

# From the innermost frame outwards: the id of a code object, its line, the next id, and so on.
Stack = tuple[int, ...]

DENSE_INTERVAL_S = 0.005
SPARSE_INTERVAL_S = 0.02
DENSE_SAMPLES = 2000
SWITCH_INTERVAL_S = 0.0003

dense_samples = DENSE_SAMPLES  # each costs the job two handovers of the GIL
codes: dict[int, CodeType] = {}  # a code object is slow to hash, and this keeps its id its own

_reading = _thread.RLock()  # or one reader could turn the collector on under another
os.register_at_fork(after_in_child=_reading._at_fork_reinit)  # type: ignore[attr-defined]


@contextlib.contextmanager
def reading_frames() -> Iterator[dict[int, FrameType]]:
    """Each thread's innermost one. Before Python 3.12, making a frame's object may collect garbage.
    A finaliser then lets the other thread leave that frame, and the process crashes."""
    with _reading:
        thresholds = gc.get_threshold()
        gc.set_threshold(0)  # not `disable`, which a job may be using meanwhile
        try:
            yield sys._current_frames()
        finally:
            if thresholds[0] and not gc.get_threshold()[0]:
                gc.set_threshold(*thresholds)


def stack_of(frame: FrameType | None) -> Stack:
    stack: list[int] = []
    while frame is not None:
        code = frame.f_code
        codes[id(code)] = code
        stack += id(code), frame.f_lineno or code.co_firstlineno
        frame = frame.f_back
    return tuple(stack)


class StackSampler:
    def __init__(self, on_sample: Callable[[Stack, float], None]) -> None:
        """Follows the calling thread. `on_sample` also gets the seconds since the sample before."""
        self._on_sample = on_sample
        self._followed = _thread.get_ident()
        self._is_running = True
        self._usual_switch_s = sys.getswitchinterval()
        sys.setswitchinterval(min(self._usual_switch_s, SWITCH_INTERVAL_S))
        # Not a `threading.Thread`, which a job that joins all threads would wait for.
        _thread.start_new_thread(self._run, ())

    def stop(self) -> None:
        if self._is_running:
            self._is_running = False
            sys.setswitchinterval(self._usual_switch_s)

    def _run(self) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        jitter = random.Random(0)  # its own, so that the job draws the same numbers
        samples, last_s = 0, time.perf_counter()
        while self._is_running:
            interval_s = DENSE_INTERVAL_S if samples < dense_samples else SPARSE_INTERVAL_S
            time.sleep(interval_s * (0.5 + jitter.random()))
            with reading_frames() as frames:
                stack, now_s = stack_of(frames.get(self._followed)), time.perf_counter()
                frames.clear()  # which would keep the job's tensors until the next sample
            if self._is_running and stack:
                self._on_sample(stack, now_s - last_s)
            samples, last_s = samples + 1, now_s
