from __future__ import annotations

import os
import tempfile
from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from typing import Any, Protocol, runtime_checkable

from . import _core
from .results import Diff, Report, WhatIf

Path = str | os.PathLike[str]
Prices = Mapping[str, float] | Path | Iterable[Path]


@runtime_checkable
class Profiler(Protocol):
    def export_chrome_trace(self, path: str) -> object: ...


def _listed(paths: Path | Iterable[Path]) -> list[str]:
    return [os.fspath(p) for p in ([paths] if isinstance(paths, str | os.PathLike) else paths)]


def _prices(price: Prices | None) -> list[str]:
    if isinstance(price, Mapping):
        return [f"{gpu}={hourly}" for gpu, hourly in price.items()]
    return [] if price is None else _listed(price)


def _options(price: Prices | None, **others: Any) -> dict[str, Any]:
    return {**others, "price": _prices(price)}


def _digest(path: str, must_read: bool, options: dict[str, Any]) -> bytes:
    return _core.call("digest", path, must_read, options, read_text=bytes)


def report(
    paths: Path | Iterable[Path] | Profiler,
    *,
    gpu: Path = "",
    step_ms: float | None = None,
    kind: str = "",
    model: Path = "",
    price: Prices = (),
    executor: Executor | None = None,
) -> Report:
    """Analyses a trace, several, or a folder of ranks. Raises `ridgeline.Error`.

    `gpu` is a catalogue name or a TOML file; `step_ms` is the true step, timed with no profiler.
    With an `executor`, its workers read the files, which they must see under the same paths.
    The page then has one rank's timeline, and not the ranks side by side.
    A stopped `torch.profiler.profile` may stand for its trace, which PyTorch gives out only once.
    """
    if isinstance(paths, Profiler):
        with tempfile.TemporaryDirectory() as folder:
            paths.export_chrome_trace(trace := os.path.join(folder, "profile.json"))
            return report(trace, gpu=gpu, step_ms=step_ms, kind=kind, model=model, price=price)
    named = _listed(paths)
    options = _options(price, gpu=gpu, step_ms=step_ms, kind=kind, model=model)
    if executor is None or not named:
        return Report._load(*_core.call("report", named, options))
    files = _core.call("expand_folders", named, read_text=os.fsdecode)
    futures = [executor.submit(_digest, file, file in named, options) for file in files]
    digests = [future.result() for future in futures]
    return Report._load(*executor.submit(_core.call, "report_digests", digests, options).result())


def whatif(
    paths: Path | Iterable[Path],
    apply: str | Iterable[str] = (),
    *,
    batch_scale: float = 1,
    trace_out: Path = "",
    gpu: Path = "",
    step_ms: float | None = None,
    kind: str = "",
    model: Path = "",
    price: Prices = (),
    **changes: Any,
) -> WhatIf:
    """Predicts the step after the fixes in `apply`, such as "amp,compile" or ["workers=4"].

    Other changes have the names of the command's flags: on="H200", power_limit=500, gpus=64.
    """
    changes |= {"apply": apply, "batch_scale": batch_scale, "trace_out": trace_out}
    options = _options(price, gpu=gpu, step_ms=step_ms, kind=kind, model=model)
    return WhatIf._load(*_core.call("whatif", _listed(paths), changes, options))


def diff(before: Path | Iterable[Path], after: Path, *, gpu: Path = "") -> Diff:
    """Explains the change between two traces, or two folders of ranks.

    `before` may be several runs of one job, whose spread then gives the noise.
    """
    return Diff._load(*_core.call("diff", _listed(before), after, {"gpu": gpu}))
