"""A process has one profiler. This notices the job making its own, which then wins."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch

from ..core.patches import Patches

MAX_WAIT_S = 10  # for the thread that must stop ours


class ProfilerInUse(RuntimeError):
    pass


class ProfilerConflicts:
    def __init__(self) -> None:
        self._is_seen = False
        self._thread = threading.local()
        self._is_free = threading.Event()
        self._is_free.set()
        self._holder: tuple[int, Callable[[], None]] | None = None

    def watch(self, patches: Patches) -> None:
        legacy = torch.autograd.profiler
        for kind in (torch.profiler.profile, legacy.profile, legacy.emit_nvtx, legacy.emit_itt):
            patches.before(kind, "__init__", self._give_way)

    def has_any(self) -> bool:
        return self._is_seen or (self._holder is None and torch.autograd._profiler_enabled())

    def check(self) -> None:
        if self.has_any():
            raise ProfilerInUse("the job is running a profiler of its own")

    @contextlib.contextmanager
    def ours(self) -> Iterator[None]:
        """Around each call that may make a profiler for us."""
        self._thread.is_ours = True
        try:
            yield
        finally:
            self._thread.is_ours = False

    @contextlib.contextmanager
    def holding(self, stop: Callable[[], None]) -> Iterator[None]:
        """While our profiler runs. Only the thread that started it can `stop` it."""
        self._holder = threading.get_ident(), stop
        self._is_free.clear()
        try:
            yield
        finally:
            self._holder = None
            self._is_free.set()

    def _give_way(self, _profiler: Any, enabled: bool = True, *_: Any, **__: Any) -> None:
        if not enabled or getattr(self._thread, "is_ours", False):
            return
        self._is_seen = True
        holder = self._holder
        if holder is not None and holder[0] == threading.get_ident():
            holder[1]()
        else:
            self._is_free.wait(MAX_WAIT_S)


conflicts = ProfilerConflicts()
