"""Runs all of the job's Python, and launches the GPU work that recurs from CUDA graphs."""

from __future__ import annotations

import atexit
import contextlib
import os
import threading
from collections.abc import Iterator
from typing import Any

import torch

from ..audit.schedule import Schedule
from ..core import state
from ..core.messages import warn
from ..core.patches import APPLIES, Function, Patches
from ..core.settings import Settings
from ..loading.uploads import uploader
from ..replay.build import Build, BuildError
from ..replay.compiled import CompiledGraphs
from ..replay.engine import Engine, on_main_thread
from . import _ledger as ledger
from ._applier import Declined, ProcessApplier

_LINES = 'ridgeline.apply("cuda-graphs")  # before the first step'


class CudaGraphs(ProcessApplier):
    FIX = "cuda-graphs"

    def __init__(self) -> None:
        super().__init__()
        self._engine: Engine | None = None
        self._compiled: CompiledGraphs | None = None
        self._replays_ops = True
        self._pause = contextlib.ExitStack()

    def install(self, amount: int) -> None:
        if state.is_simulated or not torch.version.cuda or not torch.cuda.device_count():
            raise Declined("it needs an NVIDIA GPU")
        if torch.cuda.get_allocator_backend() != "native":
            raise Declined("it needs PyTorch's own allocator, and the job has chosen another")
        try:
            build = Build("cuda")
        except BuildError as error:
            raise Declined(str(error)) from error
        if not self.is_asked_for:
            self.patches.before(torch, "compile", self._leave_model_to_compiler, APPLIES)
        torch.cuda._lazy_call(lambda: self._on_first_use_of_gpu(build))

    def undo(self) -> None:
        super().undo()
        uploader.leave_to_engine(0)
        if self._engine:
            self._engine.stop()
        if self._compiled:
            self._compiled.stop()

    @property
    def uses(self) -> int:
        if not (self._engine and self._compiled):
            return 0
        return self._engine.tally().ops + self._compiled.calls

    def _pause_work(self, is_paused: bool) -> None:
        self._pause.close()
        if self._compiled:
            self._compiled.is_paused = is_paused
        if not (self._engine and self._replays_ops):
            return
        uploader.leave_to_engine(0 if is_paused else self._engine.max_upload_bytes)
        if is_paused and state.compilations():
            self._pause.enter_context(self._engine.paused())
        elif is_paused:
            self._engine.excuse(True)
            self._pause.callback(self._engine.excuse, False)

    def _leave_model_to_compiler(self, model: Any = None, **_: Any) -> None:
        """Few ops are left to replay, and the model would be compiled anew if the engine left the
        dispatcher any later. Its compiled code still becomes graphs."""
        if isinstance(getattr(model, "__self__", model), torch.nn.Module):
            self._replays_ops = False
            uploader.leave_to_engine(0)
            if self._engine:
                self._engine.stop()
            ledger.withdrawn(self.FIX, "the job compiles its own model", None)

    def _on_first_use_of_gpu(self, build: Build) -> None:
        """A recording or a trial is of the job's first steps, so it has to wait for the engine."""
        if build.is_done():
            self._start_when_built(build)
        elif self.is_asked_for and Settings.from_environment().apply:
            warn("compiling the engine of cuda-graphs, once for this PyTorch.")
            self._start_when_built(build)
        else:
            ledger.declined(self.FIX, "its engine is being compiled, and the next run will have it")
            threading.Thread(target=self._start_when_built, args=[build], daemon=True).start()

    def _start_when_built(self, build: Build) -> None:
        try:
            build.wait()
            on_main_thread(lambda: self._start(build))
        except BuildError as error:
            ledger.declined(self.FIX, str(error))

    def _start(self, build: Build) -> None:
        if not self.is_in_force:
            return
        try:
            self._engine = engine = Engine(build.library)
        except (OSError, RuntimeError) as error:
            ledger.declined(self.FIX, f"its engine did not start: {ledger.first_line(error)}")
            return
        stand_aside_for_audits(engine, self.patches)
        compiled = CompiledGraphs(engine, lambda: ledger.applied(self.FIX, _LINES))
        self._compiled = compiled
        state.count_captured = lambda: engine.tally().captured + compiled.count_graphs()
        atexit.register(self._finish, engine, compiled, os.getpid())
        self._pause_work(self.is_paused)
        if self._replays_ops:
            ledger.applied(self.FIX, _LINES)
        else:
            engine.stop()

    def _finish(self, engine: Engine, compiled: CompiledGraphs, process: int) -> None:
        if os.getpid() != process:
            return
        engine.stop()
        tally = engine.tally()
        if reason := tally.stopped or compiled.stopped:
            ledger.fell_back(self.FIX, reason)
        if tally.ops and self._replays_ops:
            warn(tally.summary())
        if compiled.calls:
            warn(compiled.summary())
        compiled.stop()


def stand_aside_for_audits(engine: Engine, patches: Patches) -> None:
    """Their ops seldom recur, and there are enough of them to make the engine rest."""

    def with_pause(scope: Function) -> Function:
        @contextlib.contextmanager
        def paused_scope(*args: Any) -> Iterator[None]:
            with engine.paused(), scope(*args):
                yield

        return paused_scope

    patches.add(state, "dry_run", with_pause, APPLIES)
    patches.add(Schedule, "auditing", with_pause, APPLIES)


APPLIER = CudaGraphs
