"""Notices the calls of a job's compiled functions, from outside the code that Dynamo traces.

A hook inside would be compiled away, or would break a graph that must be whole.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from ..core import state
from ..core.imports import when_imported
from ..core.patches import Function, Patches
from ..core.tensors import parameters_of


@dataclass
class Compiled:
    """What one `torch.compile` has returned."""

    has_weights: bool = False  # or gradients, which a function that prepares data has not


class _Thread(threading.local):
    outermost: Compiled | None = None


def _is_weight(value: Any) -> bool:
    return isinstance(value, torch.nn.Parameter) or getattr(value, "requires_grad", False) is True


def is_in_compiler() -> bool:
    """Behind Dynamo, the compiler runs a graph's backward passes on fake tensors."""
    return torch._guards.TracingContext.try_get() is not None


class CompiledCalls:
    def __init__(self, on_call: Callable[[Compiled], None]) -> None:
        """`on_call` comes before each call that is not inside another."""
        self._on_call = on_call
        self._thread = _Thread()

    def watch(self, patches: Patches) -> None:
        def patch(dynamo: Any) -> None:
            if hasattr(dynamo.output_graph.OutputGraph, "call_user_compiler"):
                patches.before(dynamo.output_graph.OutputGraph, "call_user_compiler", self._note)
            patches.add(dynamo.eval_frame.OptimizeContext, "__init__", self._following)

        when_imported("torch._dynamo", patch)

    def _following(self, plain: Function) -> Function:
        def make_context(context: Any, /, *args: Any, **kwargs: Any) -> None:
            plain(context, *args, **kwargs)
            compiled = Compiled()
            # First, so that no other hook is left open if the job is ended here.
            getattr(context, "enter_exit_hooks", []).insert(0, lambda: self._enter(compiled))

        return make_context

    def _enter(self, compiled: Compiled) -> Callable[[], None]:
        if state.is_being_traced() or self._thread.outermost is not None:
            return _stay
        self._on_call(compiled)
        self._thread.outermost = compiled
        return self._leave

    def _leave(self) -> None:
        self._thread.outermost = None

    def _note(self, _output: Any, module: torch.fx.GraphModule, *_: Any, **__: Any) -> None:
        if (compiled := self._thread.outermost) is not None:
            values = [node.meta.get("example_value") for node in module.graph.nodes]
            compiled.has_weights |= any(map(_is_weight, [*values, *parameters_of(module)]))


def _stay() -> None:
    pass
