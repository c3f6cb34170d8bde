"""Runs all of the job's Python, and launches the GPU work that recurs from CUDA graphs."""

from __future__ import annotations

import atexit
import contextlib
import os
import threading
from collections.abc import Iterator
from typing import Any

import torch

from ..core import state
from ..core.messages import warn
from ..core.patches import APPLIES, Function
from ..core.settings import Settings
from ..loading.uploads import uploader
from ..replay.build import Build, BuildError
from ..replay.engine import Engine, on_main_thread
from . import _ledger as ledger
from ._applier import Declined, ProcessApplier

_LINES = 'ridgeline.apply("cuda-graphs")  # before the first step'


class CudaGraphs(ProcessApplier):
    FIX = "cuda-graphs"

    def __init__(self) -> None:
        super().__init__()
        self._engine: Engine | None = None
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
            self.patches.before(torch, "compile", self._end_if_model, APPLIES)
        torch.cuda._lazy_call(lambda: self._on_first_use_of_gpu(build))

    def undo(self) -> None:
        super().undo()
        uploader.leave_to_engine(False)
        if self._engine:
            self._engine.stop()

    @property
    def uses(self) -> int:
        return self._engine.tally().ops if self._engine else 0

    def _pause_work(self, is_paused: bool) -> None:
        self._pause.close()
        if not self._engine:
            return
        uploader.leave_to_engine(not is_paused)
        if is_paused and state.compilations():
            self._pause.enter_context(self._engine.paused())
        elif is_paused:
            self._engine.excuse(True)
            self._pause.callback(self._engine.excuse, False)

    def _end_if_model(self, model: Any = None, **_: Any) -> None:
        """Its code cannot be replayed, and would be compiled anew if the engine left any later."""
        if isinstance(getattr(model, "__self__", model), torch.nn.Module):
            self.undo()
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
        self.patches.add(state, "dry_run", lambda plain: _with_pause(engine, plain), APPLIES)
        atexit.register(self._finish, engine, os.getpid())
        self._pause_work(self.is_paused)
        ledger.applied(self.FIX, _LINES)

    def _finish(self, engine: Engine, process: int) -> None:
        if os.getpid() != process:
            return
        engine.stop()
        tally = engine.tally()
        if tally.stopped:
            ledger.fell_back(self.FIX, tally.stopped)
        if tally.ops:
            warn(tally.summary())


def _with_pause(engine: Engine, scope: Function) -> Function:
    @contextlib.contextmanager
    def paused_scope() -> Iterator[None]:
        with engine.paused(), scope():
            yield

    return paused_scope


APPLIER = CudaGraphs
