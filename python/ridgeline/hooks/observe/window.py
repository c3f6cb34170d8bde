"""Profiles a few steps in detail."""

from __future__ import annotations

import contextlib
import mmap
import os
import re
from collections.abc import Callable, Generator, Iterator

import torch

from ..core import state
from ..core.messages import quietly
from ..core.spool import save
from .captures import captures
from .forks import let_children_end
from .lines import LineTracer
from .profiler_conflicts import conflicts


@contextlib.contextmanager
def _detaching_cupti() -> Iterator[None]:
    """Left attached, CUPTI slows every later launch. Before 12.6, detaching it crashes graphs."""
    version = tuple(map(int, (torch.version.cuda or "0").split(".")))
    asks = version >= (12, 6) and "TEARDOWN_CUPTI" not in os.environ
    if asks:
        os.environ["TEARDOWN_CUPTI"] = "1"
    try:
        yield
    finally:
        if asks:
            os.environ.pop("TEARDOWN_CUPTI", None)


def _base_ns(path: str) -> int:
    with open(path) as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text:
        found = re.search(rb'"baseTimeNanoseconds": *(\d+)', text)
        return int(found[1]) if found else 0


class Window:
    """Leaves STEM.trace, and STEM.frames beside it."""

    def __init__(self, stem: str, follows_memory: bool, on_saved: Callable[[], None]) -> None:
        self._stem, self._follows_memory, self._on_saved = stem, follows_memory, on_saved
        self._running = contextlib.ExitStack()
        self.lines = LineTracer()

    def profile(self, steps: int, *, warms_up: bool = True) -> Generator[None, None, None]:
        """Resume it once for each step. Raises ProfilerInUse if the job wants the profiler."""
        conflicts.check()
        with self._running:
            profiler = self._start(steps)
            if warms_up:
                yield from self._wait_for_step()
            for gpu in () if warms_up else state.gpus():
                torch.ones(1, device=gpu)  # a profile's first launch is slow
            state.synchronized_seconds()  # or the trace opens on kernels with no launch
            self._advance(profiler)
            # Asked any sooner, Kineto detaches CUPTI from an earlier profile in the middle of this.
            self._running.enter_context(_detaching_cupti())
            self.lines = LineTracer()
            self._running.callback(self.lines.stop)
            self.lines.start()
            for left in reversed(range(steps)):
                yield from self._wait_for_step()
                self.lines.end_step()
                if left == 0:
                    self.lines.stop()
                self._advance(profiler)

    def _start(self, steps: int) -> torch.profiler.profile:
        let_children_end()
        process = os.getpid()
        activities = [torch.profiler.ProfilerActivity.CPU]
        if torch.cuda.is_initialized():
            activities.append(torch.profiler.ProfilerActivity.CUDA)
        with conflicts.ours(), quietly():
            profiler = torch.profiler.profile(
                activities=activities,
                schedule=torch.profiler.schedule(wait=0, warmup=1, active=steps, repeat=1),
                record_shapes=True,
                on_trace_ready=self._save,
                profile_memory=self._follows_memory,
            )
            profiler.start()

        def stop() -> None:
            if os.getpid() != process:
                return  # a forked child that ends would save its copy over the parent's trace
            with conflicts.ours(), quietly():
                profiler.stop()

        self._running.enter_context(conflicts.holding(self._running.close))
        self._running.enter_context(captures.marking_replays())
        self._running.callback(stop)
        return profiler

    @staticmethod
    def _wait_for_step() -> Generator[None, None, None]:
        yield
        conflicts.check()

    @staticmethod
    def _advance(profiler: torch.profiler.profile) -> None:
        with conflicts.ours(), quietly():
            profiler.step()

    def _save(self, profiler: torch.profiler.profile) -> None:
        if conflicts.has_any():
            return
        self.lines.stop()
        path = f"{self._stem}.trace"
        profiler.export_chrome_trace(path)
        save("frames", self.lines.events(_base_ns(path)), self._stem)
        captures.save(self._stem)
        self._on_saved()
