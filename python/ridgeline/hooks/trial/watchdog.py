"""Notices that a job has stopped taking steps, as to sample for minutes at an epoch's end."""

from __future__ import annotations

import _thread
import signal
import time
from collections.abc import Callable

from ..observe.frames import is_in_audit, phase_of
from ..observe.stacks import reading_frames, stack_of

LOOK_EVERY_S = 0.5
MIN_PAUSE_S = 5
MIN_PAUSE_STEPS = 20


class Watchdog:
    def __init__(self, step_s: float, on_pause: Callable[[], None]) -> None:
        """Follows the calling thread. While it is paused, another keeps calling `on_pause`."""
        self._patience_s = max(MIN_PAUSE_S, MIN_PAUSE_STEPS * step_s)
        self._on_pause = on_pause
        self._followed = _thread.get_ident()
        self._paused_s = 0.0
        self._is_running = True
        self.is_in_recorder = False
        # Not a `threading.Thread`, which an audit would take for one of the job's.
        _thread.start_new_thread(self._run, ())

    def note_step(self) -> None:
        self._paused_s = 0.0

    def stop(self) -> None:
        self._is_running = False

    def _run(self) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        while self._is_running:
            time.sleep(LOOK_EVERY_S)
            with reading_frames() as frames:
                stack = stack_of(frames.get(self._followed))
                frames.clear()  # which would keep the job's tensors
            if not (self.is_in_recorder or is_in_audit(stack) or phase_of(stack) == "compile"):
                self._paused_s += LOOK_EVERY_S
            if self._is_running and self._paused_s >= self._patience_s:
                self._on_pause()
