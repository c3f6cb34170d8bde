"""Acts on a module once the job has imported it, without importing it for the job."""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class _Watcher:
    """An import finder that finds nothing itself."""

    def __init__(self) -> None:
        self.acts: dict[str, list[Callable[[Any], None]]] = {}
        self._is_searching = False

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self.acts or self._is_searching:
            return None
        self._is_searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._is_searching = False
        if spec is None or spec.loader is None:
            return spec
        load = spec.loader.exec_module

        def load_and_act(module: ModuleType) -> None:
            load(module)
            for act in self.acts.pop(module.__name__, ()):
                act(module)

        spec.loader.exec_module = load_and_act  # type: ignore[method-assign]
        return spec


_watcher = _Watcher()


def when_imported(name: str, act: Callable[[Any], None]) -> None:
    if name in sys.modules:
        act(sys.modules[name])
        return
    _watcher.acts.setdefault(name, []).append(act)
    if _watcher not in sys.meta_path:
        sys.meta_path.insert(0, _watcher)


def loaded_files() -> set[str]:
    """Through `vars`, since a lazy module would import whatever it is asked for."""
    files = (vars(module).get("__file__") for module in list(sys.modules.values()) if module)
    return {file for file in files if isinstance(file, str)}
