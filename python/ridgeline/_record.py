from __future__ import annotations

import contextlib
import os
import tempfile
import time
import warnings
from collections.abc import Iterator
from pathlib import Path

from . import _core
from ._analysis import report
from .results import Report


class Recording:
    """What `record` gives: mark steps on it, and afterwards ask for its report."""

    def __init__(self, path: Path, stem: str) -> None:
        # Imported here, as they need PyTorch, and the rest of the package does not.
        from .hooks.recorder import Recorder
        from .hooks.steps import StepFinder

        self.path = path
        self._recorder = Recorder(stem)
        self._finder = StepFinder(self._advance, lambda: None)

    def step(self) -> None:
        """Call at the same point of every step. Once enough are recorded, it does nothing."""
        self._finder.remove()
        self._advance()

    def _advance(self) -> None:
        try:
            self._recorder.step()
        except Exception as error:
            warnings.warn(f"ridgeline: recording failed: {error}", stacklevel=3)

    def report(self) -> Report:
        return report(self.path)


def _default_path() -> Path:
    rank = f"-rank{os.environ['RANK']}" if "RANK" in os.environ else ""
    return Path(time.strftime(f"ridgeline-%Y%m%d-%H%M%S{rank}.json.gz"))


@contextlib.contextmanager
def record(path: str | os.PathLike[str] | None = None) -> Iterator[Recording]:
    """Records a PyTorch loop, as `ridgeline run` would. It needs about 20 steps.

        with ridgeline.record("job.json.gz") as recording:
            for batch in batches:
                train(batch)
                recording.step()
        print(recording.report())

    If `step` is never called, the steps are found as `ridgeline run` finds them.
    """
    sampler = None
    with contextlib.suppress(_core.Error):  # with no GPU there is still the host to record
        sampler = _core.Sampler()
    with tempfile.TemporaryDirectory() as spool:
        stem = os.path.join(spool, "job")
        recording = Recording(Path(path) if path else _default_path(), stem)
        try:
            yield recording
        finally:
            recording._finder.remove()
            if recording._recorder.close():
                _core.write_recording(stem, sampler, os.fspath(recording.path))
            else:
                steps = recording._recorder.steps
                message = f"ridgeline: nothing was recorded in {steps} steps; it needs about 20."
                warnings.warn(message, stacklevel=3)
