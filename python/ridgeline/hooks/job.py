"""Joins the step finder to the recorder or a trial, and keeps their failures away from the job."""

from __future__ import annotations

import atexit
import os
from collections.abc import Callable

from . import fixes
from .autopsy import examine_if_out_of_memory
from .captures import captures
from .epochs import Epochs
from .fixes import ledger
from .models import ModelWrapper
from .recorder import Recorder
from .spool import own_stem
from .startup import warn
from .steps import StepFinder
from .trial import files, seeds
from .trial.plan import Trial
from .trial.witness import Witness


class _Job:
    def __init__(self, make_recorder: Callable[[str], Recorder]) -> None:
        self._make_recorder = make_recorder
        self._recorder: Recorder | None = None
        self._process = 0
        self._finder = StepFinder(self._on_step, self._start_over)
        Epochs.watch()
        atexit.register(self._at_exit)

    def _start_over(self) -> None:
        if self._recorder is not None and self._process == os.getpid() and self._recorder.close():
            self._recorder = None
            self._finder.remove()
            return
        self._process = os.getpid()
        self._recorder = self._make_recorder(own_stem())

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
        ledger.announce()
        if is_recorded and os.environ.get("RIDGELINE_STOP"):
            raise SystemExit(0)

    def _at_exit(self) -> None:
        try:
            if not os.environ.get("RIDGELINE_TRIAL") and examine_if_out_of_memory():
                return
        except Exception as error:
            warn(f"the job ran out of memory, and examining it failed: {error!r}")
        if self._recorder is None or self._process != os.getpid():
            return
        ledger.announce()
        try:
            if not self._recorder.close():
                warn(f"the job ended after {self._recorder.steps} steps; recording needs about 20.")
        except Exception as error:
            warn(f"recording failed: {error}")


def attach() -> None:
    wraps = fixes.install(os.environ.get("RIDGELINE_APPLY", ""))
    if os.environ.get("RIDGELINE_TRIAL"):
        seeds.pin()
        witness = Witness()
        wraps = [witness.note_weights, *wraps, witness.watch_calls]
        _Job(lambda stem: Trial(stem, witness))
    elif os.environ.get("RIDGELINE_RECORDER") == "none":  # another profiler is at work
        files.begin()
    else:
        if os.environ.get("RIDGELINE_GRAPHS"):
            captures.watch()  # first, so that a step begins before its replay is marked
        _Job(Recorder)
    if wraps:
        ModelWrapper(wraps)
