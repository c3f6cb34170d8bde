"""Launches Inductor's compiled functions as graphs, whether the job compiled them or a fix did.

Dynamo's guards and autograd still run, and a graph holds the very kernels of the function. Unlike
under `mode="reduce-overhead"`, nothing that the job still holds is overwritten.
"""

from __future__ import annotations

import functools
import re
import threading
import weakref
from collections.abc import Callable
from typing import Any

import torch

from ..core import state
from ..core.imports import when_imported
from ..core.patches import APPLIES, Function, Patches
from ..observe.frames import count_other_threads_in_job
from .captures import Captures, is_graphs_output
from .engine import Engine

MIN_FREE_SHARE = 0.5  # of the GPU's memory, since graphs do not share theirs

# A custom op may be any Python, which a graph would leave out.
_ACTS_ON_HOST = re.compile(r"torch\.ops\.(?!(aten|prims|inductor)\.)\w+\.\w|aten\._print")


def _is_on_gpu(value: Any) -> bool:
    return type(value) is int or (
        type(value) in (torch.Tensor, torch.nn.Parameter) and value.is_cuda
    )


def _only_launches(function: Any) -> bool:
    options = function.fx_kwargs
    return (
        set(function.device_types) - {"meta"} == {"cuda"}
        and len(function.device_idxs) == 1
        and not (options.get("cudagraphs") or options.get("cpp_wrapper"))
        and not _ACTS_ON_HOST.search(function.source_code)
    )


def _may_capture() -> bool:
    """Another thread's random ops would fail during a capture."""
    is_autograds = state.is_in_backward() and threading.current_thread() != threading.main_thread()
    free_bytes, total_bytes = torch.cuda.mem_get_info()
    return (
        count_other_threads_in_job() <= is_autograds and free_bytes > MIN_FREE_SHARE * total_bytes
    )


class CompiledGraphs:
    def __init__(self, engine: Engine, on_first_launch: Callable[[], None]) -> None:
        self._engine, self._on_first_launch = engine, on_first_launch
        self._patches = Patches()
        self._lock = threading.Lock()
        self._functions: dict[int, Captures | None] = {}
        self._is_stopped = self.is_paused = False
        self.calls = self.launches = 0
        self.stopped = ""  # the reason, if it has stopped by itself
        engine.share_memory_with(lambda: self._give_up("the GPU's memory is too full for graphs"))
        when_imported("torch._inductor.output_code", self._patch)

    def stop(self) -> None:
        """For good, and gives back all memory."""
        self._is_stopped = True
        self._patches.undo()
        self._functions.clear()

    def count_graphs(self) -> int:
        return sum(captures.count for captures in self._suited())

    def summary(self) -> str:
        words = f"cuda-graphs launched {self.launches / self.calls:.0%} of {self.calls:,} calls"
        refusals = [captures.refusal for captures in self._suited()]
        reason = next(filter(None, refusals), "")
        return f"{words} of compiled code as graphs." + (reason and f" Of one function, {reason}.")

    def _suited(self) -> list[Captures]:
        """A copy, since a function may be collected at any time."""
        return list(filter(None, self._functions.values()))

    def _patch(self, inductor: Any) -> None:
        if not self._is_stopped:
            self._patches.add(inductor.CompiledFxGraph, "__call__", self._as_graph, APPLIES)
            self._patches.before(torch.Tensor, "record_stream", self._note_other_stream, APPLIES)

    def _note_other_stream(self, tensor: torch.Tensor, *_: Any, **__: Any) -> None:
        """Only the allocator can then tell when the memory is free."""
        if is_graphs_output(tensor):
            self._give_up("another stream uses what compiled code returns")

    def _give_up(self, reason: str) -> bool:
        """Whether there were graphs."""
        if had_graphs := self.count_graphs() > 0:
            self.stopped = reason
            self.stop()
        return had_graphs

    def _as_graph(self, plain: Function) -> Function:
        def call(function: Any, inputs: list[Any]) -> Any:
            if id(function) not in self._functions:
                return self._first_call(plain, function, inputs)
            if self.is_paused or state.is_dry_run() or not self._lock.acquire(blocking=False):
                return plain(function, inputs)
            try:
                outputs = self._launch(plain, function, inputs)
            finally:
                self._lock.release()
            if outputs is None:
                return plain(function, inputs)
            inputs.clear()  # as the function does, so that they can be freed
            return outputs

        return call

    def _launch(self, plain: Function, function: Any, inputs: list[Any]) -> list[Any] | None:
        # Collectives use memory on streams of their own, and tell only the allocator.
        if state.is_distributed():
            self._give_up("the job has become distributed")
        if self._is_stopped or state.is_distributed() or torch._C._len_torch_dispatch_stack():
            return None
        self.calls += 1
        captures = self._functions.get(id(function))
        if captures is None or torch._C._cuda_getDevice() not in function.device_idxs:
            return None
        if (settings := self._engine.make_way()) is None:
            return None
        outputs = captures.launch(functools.partial(plain, function), inputs, settings)
        if outputs is not None:
            self.launches += 1
            if self.launches == 1:
                self._on_first_launch()
        return outputs

    def _first_call(self, plain: Function, function: Any, inputs: list[Any]) -> Any:
        """Some ops return a seed on the host, and under a capture on the GPU, where the backward
        pass would not expect it."""
        suits = isinstance(inputs, list) and all(map(_is_on_gpu, inputs))
        outputs = plain(function, inputs)
        suits = suits and _only_launches(function)
        suits = suits and all(value is None or _is_on_gpu(value) for value in outputs)
        if not self._is_stopped:
            written = set(function.mutated_input_idxs)
            captures = Captures(self._engine.capture, written, _may_capture) if suits else None
            self._functions[id(function)] = captures
            weakref.finalize(function, self._functions.pop, id(function), None).atexit = False
        return outputs
