"""Waits for the job to import PyTorch, and then attaches the recorder."""

from __future__ import annotations

import glob
import importlib.util
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType


def warn(message: str) -> None:
    print(f"ridgeline: {message}", file=sys.stderr, flush=True)


class _TorchWatcher:
    """An import finder that finds nothing itself, and acts once `torch` has been loaded."""

    def __init__(self) -> None:
        self._is_searching = False

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != "torch" or self._is_searching:
            return None
        self._is_searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._is_searching = False
        if spec is None or spec.loader is None:
            return spec
        load = spec.loader.exec_module

        def load_and_attach(module: ModuleType) -> None:
            os.environ["RIDGELINE_TORCH_HOOKED"] = "1"  # tells the CUPTI collector to stand down
            load(module)
            sys.meta_path.remove(self)
            _attach()

        spec.loader.exec_module = load_and_attach  # type: ignore[method-assign]
        return spec


def _attach() -> None:
    try:
        from . import job

        job.attach()
    except Exception as error:
        warn(f"not recording this process: {error!r}")


def _point_to_cupti() -> None:
    """The collector cannot know where pip put libcupti."""
    for folder in sys.path:
        for path in glob.glob(os.path.join(glob.escape(folder), "nvidia/*/lib/libcupti.so.1?")):
            os.environ.setdefault("RIDGELINE_CUPTI", path)


def install() -> None:
    _point_to_cupti()
    if os.environ.get("RIDGELINE_RECORDER") != "cupti":
        sys.meta_path.insert(0, _TorchWatcher())
