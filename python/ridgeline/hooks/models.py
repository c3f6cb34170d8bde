"""Finds a job's models, the outermost modules with parameters that it calls, and wraps their calls.

A wrapper goes where `Module.compile` puts its own, in `_compiled_call_impl`. PyTorch leaves that
out of copies and checkpoints, and the model keeps its class and the names of its parameters.
"""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch.utils._pytree import tree_flatten, tree_map

from .steps import is_being_traced

if TYPE_CHECKING:
    Call = Callable[..., Any]
    Wrap = Callable[[torch.nn.Module, Call], Call]

CALLS_WITH_NO_NEW_MODEL = 30


def tensors_in(value: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_flatten(value)[0] if isinstance(leaf, torch.Tensor)]


def map_tensors(change: Callable[[torch.Tensor], torch.Tensor], value: Any) -> Any:
    return tree_map(lambda leaf: change(leaf) if isinstance(leaf, torch.Tensor) else leaf, value)


def device_of(model: torch.nn.Module) -> torch.device:
    return next(model.parameters()).device


def repeated_blocks(model: torch.nn.Module) -> list[torch.nn.Module]:
    """The longest list of layers that holds most of the model's weights."""

    def claim(layers: Any) -> tuple[bool, int]:
        return 2 * _size(layers) > _size(model), len(layers)

    kinds = (torch.nn.ModuleList, torch.nn.Sequential)
    lists = [part for part in model.modules() if isinstance(part, kinds)]
    return list(max(lists, key=claim)) if lists else []


def _size(module: torch.nn.Module) -> int:
    return sum(weight.numel() for weight in module.parameters())


class ModelWrapper:
    def __init__(self, wraps: Sequence[Wrap]) -> None:
        """Each of `wraps` is given a model and its call so far, just before its first call."""
        if not hasattr(torch.nn.Module, "_compiled_call_impl"):
            raise RuntimeError("applying fixes needs PyTorch 2.1 or later")
        self._wraps = wraps
        self._parts: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._thread = threading.local()
        self._calls_left = CALLS_WITH_NO_NEW_MODEL

        def look(module: torch.nn.Module, *args: Any, **kwargs: Any) -> Any:
            if is_being_traced() or not self._is_new_model(module):
                return module._call_impl(*args, **kwargs)
            return self._adopt(module)(*args, **kwargs)

        self._look = look
        torch.nn.Module._compiled_call_impl = look

    def _is_new_model(self, module: torch.nn.Module) -> bool:
        if id(module) in self._parts or getattr(self._thread, "is_inside", False):
            return False
        return next(module.parameters(), None) is not None

    def _adopt(self, model: torch.nn.Module) -> Call:
        self._calls_left = CALLS_WITH_NO_NEW_MODEL
        # Activation checkpointing calls a model's parts from the backward pass.
        self._parts.update({id(part): part for part in model.modules()})

        def plain(*args: Any, **kwargs: Any) -> Any:
            return model._call_impl(*args, **kwargs)

        wrapped: Call = plain
        for wrap in self._wraps:
            wrapped = wrap(model, wrapped)

        def call(*args: Any, **kwargs: Any) -> Any:
            if is_being_traced() or getattr(self._thread, "is_inside", False):
                return plain(*args, **kwargs)
            self._enter()
            try:
                return wrapped(*args, **kwargs)
            finally:
                self._leave()

        model._compiled_call_impl = call
        return call

    def _enter(self) -> None:
        self._thread.is_inside = True
        if torch.nn.Module._compiled_call_impl is self._look:
            torch.nn.Module._compiled_call_impl = None  # so that no compiler sees it

    def _leave(self) -> None:
        self._thread.is_inside = False
        self._calls_left -= 1
        if self._calls_left > 0:
            torch.nn.Module._compiled_call_impl = self._look
