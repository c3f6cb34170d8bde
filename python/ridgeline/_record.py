from __future__ import annotations

import contextlib
import os
import tempfile
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from . import _core
from ._analysis import report
from .results import Report


class Recording:
    """What `record` gives: mark steps on it, and afterwards ask for its report."""

    def __init__(self, path: Path, stem: str) -> None:
        # Imported here, as they need PyTorch, and the rest of the package does not.
        from .hooks.attach import attach
        from .hooks.core.settings import Settings

        self.path = path
        self._session: Any = attach(lambda: stem, Settings())

    def step(self) -> None:
        """Call at the same point of every step."""
        self._session.mark_step()

    def report(self) -> Report:
        return report(self.path)


def _default_path() -> Path:
    rank = f"-rank{os.environ['RANK']}" if "RANK" in os.environ else ""
    return Path(time.strftime(f"ridgeline-%Y%m%d-%H%M%S{rank}.json.gz"))


@contextlib.contextmanager
def _sampling(stem: str) -> Iterator[None]:
    with contextlib.suppress(_core.Error):  # with no GPU there is still the host to record
        _core.call("start_sampler", stem)
    try:
        yield
    finally:
        _core.call("stop_sampler", stem)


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
    path = Path(path) if path else _default_path()
    _core.call("check_recording_path", path)
    with tempfile.TemporaryDirectory() as spool, _sampling(stem := os.path.join(spool, "job")):
        recording = Recording(path, stem)
        try:
            yield recording
        finally:
            recording._session.close()
            if recording._session.has_recording:
                _core.call("write_recording", stem, recording.path)
            else:
                steps = recording._session.steps
                message = f"ridgeline: nothing was recorded in {steps} steps; it needs about 20."
                warnings.warn(message, stacklevel=3)
