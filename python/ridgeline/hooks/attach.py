"""The one place where the hooks are wired together, for `run`, `tune` and `ridgeline.record`."""

from __future__ import annotations

import atexit
import os
import sys
import threading
from collections.abc import Callable, Sequence

from . import appliers, auto
from .core.messages import warn
from .core.models import ModelCalls, Wrap
from .core.patches import Patches
from .core.settings import Settings
from .core.spool import own_stem
from .observe import stacks
from .observe.captures import captures
from .observe.loaders import Loaders
from .observe.oom_snapshot import examine_if_out_of_memory
from .observe.profiler_conflicts import conflicts
from .observe.pulse import watch
from .observe.recorder import BriefRecorder, Recorder
from .observe.steps import StepFinder
from .trial import seeds
from .trial.numerics import NumericsRecorder
from .trial.plan import Trial

MakeRecorder = Callable[[str, Settings, StepFinder, Loaders], Recorder]


class Session:
    """Joins the step finder to a recorder, and keeps their failures away from the job."""

    def __init__(
        self,
        stem: Callable[[], str],
        settings: Settings,
        wraps: Sequence[Wrap],
        make_recorder: MakeRecorder,
    ) -> None:
        self._stem, self._settings, self._make_recorder = stem, settings, make_recorder
        self._recorder: Recorder | None = None
        self._owner = (0, 0)  # the process and the thread that take the steps
        self._is_over = False
        self._exit_code: int | None = None  # once the job has been told to end
        self._has_fixes = bool(wraps)
        self._patches = Patches()
        self._finder = StepFinder(self._on_step, self._start_over)
        self._loaders = Loaders(stem(), appliers.can_batch)
        self._models = ModelCalls([*wraps, self._finder.wrap])
        self._finder.watch(self._patches, self._stop_watching_models)
        self._loaders.watch(self._patches)
        conflicts.watch(self._patches)
        if settings.records_graphs:
            captures.watch(self._patches)
        self._marks_steps = False
        self.has_recording = False
        self.steps = 0

    def is_recording_in_detail(self) -> bool:
        return self._recorder is not None and not self._recorder.has_trace

    def mark_step(self) -> None:
        """For a job that marks its own steps, which then are the only ones."""
        if not self._marks_steps:
            self._marks_steps = True
            self._finder.stop()
            self._stop_watching_models()
            self._start_over()
        self._on_step()

    def close(self) -> None:
        self._is_over = True
        self._finder.stop()
        self._close_recorder()
        self._stop_watching_models()
        self._patches.undo()

    def at_exit(self) -> None:
        try:
            if not self._settings.is_trial and examine_if_out_of_memory():
                return
        except Exception as error:
            warn(f"the job ran out of memory, and examining it failed: {error!r}")
        recorder = self._recorder
        if recorder is None or self._owner[0] != os.getpid():
            return
        if not recorder.is_complete:
            appliers.announce()
        self.close()
        if not self.has_recording:
            warn(f"the job ended after {self.steps} steps; recording needs about 20.")

    def _stop_watching_models(self) -> None:
        if not self._has_fixes:
            self._models.remove()

    def _close_recorder(self) -> None:
        recorder, self._recorder = self._recorder, None
        if recorder is None or self._owner[0] != os.getpid():
            return
        self.steps = recorder.steps
        try:
            self.has_recording = recorder.close()
        except Exception as error:
            warn(f"recording failed: {error}")

    def _start_over(self) -> None:
        self._close_recorder()
        if self.has_recording or self._is_over:
            self.close()
            return
        self._owner = os.getpid(), threading.get_ident()
        self._recorder = self._make_recorder(
            self._stem(), self._settings, self._finder, self._loaders
        )

    def _on_step(self) -> None:
        if self._exit_code is not None and self._owner == (os.getpid(), threading.get_ident()):
            _end_job(self._exit_code, at_once=True)
        recorder = self._recorder
        if recorder is None or self._owner != (os.getpid(), threading.get_ident()):
            return  # a forked loader worker, or another of a pool's threads
        was_complete = recorder.is_complete
        try:
            recorder.step()
        except Exception as error:
            self._give_up(error)
            return
        if recorder.is_complete and not was_complete:
            appliers.announce()
            if self._settings.stops:
                self._end()

    def _give_up(self, error: Exception) -> None:
        appliers.announce()
        if self._settings.stops or self._settings.is_trial:  # all that it went on to do is lost
            warn(f"recording failed, so the job is ended: {error}")
            self._end()
        warn(f"recording failed, and the job goes on: {error}")
        self.close()

    def _end(self) -> None:
        """The finder goes on, as the job may catch `SystemExit` and take another step."""
        self._is_over = True
        self._close_recorder()
        self._exit_code = 0 if self.has_recording else 1
        _end_job(self._exit_code, at_once=self._settings.is_trial)


def _end_job(code: int, *, at_once: bool) -> None:
    # `SystemExit` would end only its thread.
    if not at_once and threading.current_thread() is threading.main_thread():
        raise SystemExit(code)
    if sys.stdout is not None and not sys.stdout.closed:
        sys.stdout.flush()
    os._exit(code)


def attach(stem: Callable[[], str], settings: Settings) -> Session | None:
    """`stem` gives the start of the paths that the calling process records to."""
    chooser = auto.install(settings.apply) if auto.is_among(settings.apply) else None
    wraps = chooser.wraps if chooser else appliers.wraps_for(settings.apply)
    if not settings.records:
        if wraps:
            ModelCalls(wraps)
        return None
    if not settings.is_trial:
        session = Session(stem, settings, wraps, BriefRecorder if chooser else Recorder)
        if chooser:
            stacks.dense_samples = 0  # the job is run for its speed, and the recording comes second
            chooser.must_wait = session.is_recording_in_detail
        return session
    seeds.pin()
    numerics = NumericsRecorder()
    wraps = [numerics.note_weights, *wraps, numerics.watch_calls, numerics.tokens.watch]
    return Session(stem, settings, wraps, lambda *given: Trial(numerics, *given))


def attach_to_process() -> None:
    settings = Settings.from_environment()
    if settings.records and not settings.is_trial:
        watch.install(has_fixes=bool(settings.apply))
    if session := attach(own_stem, settings):
        atexit.register(session.at_exit)
