"""Records the ops that each CUDA graph is captured from, since a replay shows only kernels.

The profiler follows the host alone, and is started and stopped outside the capture, so that the
graph is the one that the job would have made. The command matches ops to kernels.
"""

from __future__ import annotations

import contextlib
import json
import weakref
from collections.abc import Iterator
from typing import Any

import torch

from ..core.messages import quietly, warn
from ..core.patches import MARKS, Function, Patches
from ..core.spool import own_stem, save
from .profiler_conflicts import conflicts

MAX_CAPTURES = 4096  # a server captures each piece of its model at each size of batch


def _path_of(number: int) -> str:
    return f"{own_stem()}.capture{number}"


@contextlib.contextmanager
def _profiled(number: int) -> Iterator[None]:
    activities = [torch.profiler.ProfilerActivity.CPU]
    with conflicts.ours(), quietly():
        profiler = torch.profiler.profile(activities=activities, record_shapes=True)
        profiler.start()
    try:
        with torch.profiler.record_function(f"graph capture#{number}"):
            yield
    finally:
        profiler.stop()
    profiler.export_chrome_trace(_path_of(number))


def _events_of(number: int) -> Iterator[dict[str, Any]]:
    with open(_path_of(number), errors="replace") as file:
        events = json.load(file, strict=False)["traceEvents"]
    for event in events:
        if event.get("cat") in ("cpu_op", "user_annotation"):
            yield event


class Captures:
    def __init__(self) -> None:
        self._numbers: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self._count = 0
        self._profile = contextlib.ExitStack()
        self._capturing: Any = None
        self._replayed: set[int] = set()
        self._is_marking = False
        self._is_saved = False

    def watch(self, patches: Patches) -> None:
        def beginning(plain: Function) -> Function:
            def capture_begin(graph: Any, *args: Any, **kwargs: Any) -> None:
                self._begin(graph)
                try:
                    plain(graph, *args, **kwargs)
                except BaseException:
                    self._end(graph)
                    raise

            return capture_begin

        def ending(plain: Function) -> Function:
            def capture_end(graph: Any) -> None:
                try:
                    plain(graph)
                finally:
                    self._end(graph)

            return capture_end

        def marking(plain: Function) -> Function:
            def replay(graph: Any) -> None:
                if not self._is_marking or graph not in self._numbers:
                    plain(graph)
                    return
                self._replayed.add(self._numbers[graph])
                with torch.profiler.record_function(f"graph replay#{self._numbers[graph]}"):
                    plain(graph)

            return replay

        patches.add(torch.cuda.CUDAGraph, "capture_begin", beginning, MARKS)
        patches.add(torch.cuda.CUDAGraph, "capture_end", ending, MARKS)
        patches.add(torch.cuda.CUDAGraph, "replay", marking, MARKS)

    @contextlib.contextmanager
    def marking_replays(self) -> Iterator[None]:
        """For as long as the recorder has the profiler, of which a process has one."""
        self._is_marking = True
        try:
            yield
        finally:
            self._is_marking = False

    def save(self, stem: str) -> None:
        """Leaves STEM.captures, with the graphs that were replayed, and records no more."""
        self._is_saved = True
        with self._harmless():
            events = [event for number in sorted(self._replayed) for event in _events_of(number)]
            if events:
                save("captures", events, stem)

    def _begin(self, graph: Any) -> None:
        self._numbers.pop(graph, None)  # it may have been reset
        is_taken = self._is_marking or conflicts.has_any()
        if is_taken or self._is_saved or self._count == MAX_CAPTURES:
            return
        self._count += 1
        with self._harmless():
            self._profile.enter_context(_profiled(self._count))
            self._capturing = graph

    def _end(self, graph: Any) -> None:
        if graph is not self._capturing:
            return
        self._capturing = None
        with self._harmless():
            self._profile.close()
            self._numbers[graph] = self._count

    @contextlib.contextmanager
    def _harmless(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._count = MAX_CAPTURES
            warn(f"recording a graph's capture failed, and the job goes on: {error}")


captures = Captures()
