"""Finds the steps of a PyTorch job that does not mark them.

A step ends with each update by the first optimiser to make one. In a job with no optimiser it
begins with each call of the first model to be called three times. A CUDA graph that replays again
and again, with neither of these in between, takes over from them.
"""

from __future__ import annotations

import functools
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from .passes import passes

CALLS_TO_LEAD = 3
REPLAYS_TO_LEAD = 8


def is_being_traced() -> bool:
    compiler = getattr(torch, "compiler", None)
    return hasattr(compiler, "is_compiling") and torch.compiler.is_compiling()


def is_distributed() -> bool:
    return torch.distributed.is_available() and torch.distributed.is_initialized()


def has_made_optimizer() -> bool:
    return StepFinder.has_seen_optimizer


class StepFinder:
    has_seen_optimizer = False
    loading_peak_bytes: int | None = None  # as the first model was first called

    def __init__(self, on_step: Callable[[], None], on_new_source: Callable[[], None]) -> None:
        self._on_step = on_step
        self._on_new_source = on_new_source
        self._leader: int | None = None  # the id of what marks the steps
        self._has_optimizer = False
        self._calls: Counter[int] = Counter()
        self._replays = (0, 0)  # a graph's id, and its replays in a row
        self._is_active = True
        self._is_choosing = True
        self._undo: list[Callable[[], None]] = []

        self._plain_call = torch.nn.Module.__call__
        self._watched_call = self._watch_calls()
        torch.nn.Module.__call__ = self._watched_call
        self._watch_optimizers()
        self._watch_graphs()

    def remove(self) -> None:
        # This runs inside the optimiser's loop over its hooks, so that one only goes quiet.
        if not self._is_active:
            return
        self._is_active = False
        self._stop_choosing()
        for undo in self._undo:
            undo()

    def _patch(self, owner: type, name: str, replacement: Callable[..., Any]) -> None:
        original = owner.__dict__.get(name)

        def undo() -> None:
            if owner.__dict__.get(name) is not replacement:
                return  # another has patched on top of ours, and still calls it
            if original is None:
                delattr(owner, name)
            else:
                setattr(owner, name, original)

        setattr(owner, name, replacement)
        self._undo.append(undo)

    def _lead(self, source: object) -> None:
        self._leader = id(source)
        passes.forget()
        self._stop_choosing()
        self._on_new_source()

    def _tick(self, source: object) -> None:
        if not self._is_active or id(source) != self._leader:
            return
        if not (torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()):
            self._on_step()

    def _stop_choosing(self) -> None:
        self._is_choosing = False
        if torch.nn.Module.__call__ is self._watched_call:
            torch.nn.Module.__call__ = self._plain_call

    def _watch_calls(self) -> Callable[..., Any]:
        """Steps aside during each call, so it sees only outermost ones, and no compiled code."""
        plain_call = self._plain_call

        def call(module: torch.nn.Module, *args: Any, **kwargs: Any) -> Any:
            if is_being_traced() or torch.nn.Module.__call__ is not call:
                # `generate` looks `__call__` up once, and so stays with this one.
                return self._call_model(plain_call, module, args, kwargs)
            self._count_call(module)
            torch.nn.Module.__call__ = plain_call
            try:
                return plain_call(module, *args, **kwargs)
            finally:
                if self._is_choosing:
                    torch.nn.Module.__call__ = call

        return call

    def _count_call(self, module: torch.nn.Module) -> None:
        if next(module.parameters(), None) is None:
            return  # a loss or a transform
        if not self._calls and torch.cuda.is_initialized():
            StepFinder.loading_peak_bytes = torch.cuda.max_memory_allocated()
        self._calls[id(module)] += 1
        if self._calls[id(module)] == CALLS_TO_LEAD:
            self._lead(module)
            self._watch_model(type(module))

    def _call_model(
        self, call: Callable[..., Any], module: torch.nn.Module, args: Any, kwargs: Any
    ) -> Any:
        if is_being_traced() or id(module) != self._leader or self._has_optimizer:
            return call(module, *args, **kwargs)
        self._replays = (0, 0)
        passes.note(kwargs)
        self._tick(module)
        start_s = time.perf_counter()
        result = call(module, *args, **kwargs)
        passes.in_model_s += time.perf_counter() - start_s
        return result

    def _watch_model(self, model_class: Any) -> None:
        """On the class, since a hook on the model itself would be saved and copied with it."""
        plain_call = model_class.__call__

        def call(module: torch.nn.Module, *args: Any, **kwargs: Any) -> Any:
            return self._call_model(plain_call, module, args, kwargs)

        self._patch(model_class, "__call__", call)

    def _watch_optimizers(self) -> None:
        plain_init = torch.optim.Optimizer.__init__
        seen_update = False

        @functools.wraps(plain_init)
        def init(optimizer: torch.optim.Optimizer, *args: Any, **kwargs: Any) -> None:
            self._has_optimizer = StepFinder.has_seen_optimizer = True
            self._stop_choosing()
            plain_init(optimizer, *args, **kwargs)

        def after_update(optimizer: torch.optim.Optimizer, *_: Any) -> None:
            nonlocal seen_update
            if is_being_traced() or not self._is_active:
                return
            self._replays = (0, 0)
            self._has_optimizer = True
            if not seen_update:
                seen_update = True
                self._lead(optimizer)
            self._tick(optimizer)

        self._patch(torch.optim.Optimizer, "__init__", init)
        register_optimizer_step_post_hook(after_update)

    def _watch_graphs(self) -> None:
        plain_replay = torch.cuda.CUDAGraph.replay

        def replay(graph: torch.cuda.CUDAGraph) -> None:
            if self._is_active and id(graph) != self._leader:
                last, count = self._replays
                self._replays = (id(graph), count + 1 if last == id(graph) else 1)
                if self._replays[1] == REPLAYS_TO_LEAD:
                    self._lead(graph)
            self._tick(graph)
            plain_replay(graph)

        self._patch(torch.cuda.CUDAGraph, "replay", replay)
