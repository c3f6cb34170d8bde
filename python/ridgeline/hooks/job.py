"""Joins the step finder to the recorder, and keeps any failure of theirs away from the job."""

from __future__ import annotations

import atexit
import os

from .recorder import Recorder
from .startup import warn
from .steps import StepFinder


class _Job:
    def __init__(self, spool: str) -> None:
        self._spool = spool
        self._recorder: Recorder | None = None
        self._process = 0
        self._finder = StepFinder(self._on_step, self._start_over)
        atexit.register(self._at_exit)

    def _start_over(self) -> None:
        if self._recorder is not None and self._process == os.getpid() and self._recorder.close():
            self._recorder = None
            self._finder.remove()
            return
        self._process = os.getpid()
        self._recorder = Recorder(os.path.join(self._spool, str(self._process)))

    def _on_step(self) -> None:
        if self._recorder is None or self._process != os.getpid():
            return  # a forked loader worker
        try:
            self._recorder.step()
            if not self._recorder.is_done:
                return
        except Exception as error:
            warn(f"recording failed, and the job goes on: {error}")
        is_recorded = self._recorder.is_done
        self._recorder = None
        self._finder.remove()
        if is_recorded and os.environ.get("RIDGELINE_STOP"):
            raise SystemExit(0)

    def _at_exit(self) -> None:
        if self._recorder is None or self._process != os.getpid():
            return
        try:
            if not self._recorder.close():
                warn(f"the job ended after {self._recorder.steps} steps; recording needs about 20.")
        except Exception as error:
            warn(f"recording failed: {error}")


def attach() -> None:
    _Job(os.environ["RIDGELINE_SPOOL"])
