from __future__ import annotations

import os
from collections.abc import Iterable

from . import _core
from .results import Diff, Report, WhatIf

Path = str | os.PathLike[str]


def _listed(paths: Path | Iterable[Path]) -> list[str]:
    return [os.fspath(p) for p in ([paths] if isinstance(paths, str | os.PathLike) else paths)]


def report(paths: Path | Iterable[Path], *, gpu: Path = "", step_ms: float | None = None) -> Report:
    """Analyses a trace, several, or a folder of ranks. Raises `ridgeline.Error`.

    `gpu` is a catalogue name or a TOML file; `step_ms` is the true step, timed with no profiler.
    """
    return Report._load(*_core.report(_listed(paths), os.fspath(gpu), step_ms))


def whatif(
    paths: Path | Iterable[Path],
    apply: str | Iterable[str] = (),
    *,
    batch_scale: float = 1,
    trace_out: Path = "",
    gpu: Path = "",
    step_ms: float | None = None,
) -> WhatIf:
    """Predicts the step after the fixes in `apply`, such as "amp,compile" or ["workers=4"]."""
    answer = _core.whatif(
        _listed(paths), _listed(apply), batch_scale, os.fspath(trace_out), os.fspath(gpu), step_ms
    )
    return WhatIf._load(*answer)


def diff(before: Path, after: Path, *, gpu: Path = "") -> Diff:
    """Explains the change between two traces, or two folders of ranks."""
    return Diff._load(*_core.diff(os.fspath(before), os.fspath(after), os.fspath(gpu)))
