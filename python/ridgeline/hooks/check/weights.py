"""Follows how far each of a job's weights and buffers moves, whatever moves it."""

from __future__ import annotations

import gc
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from ..core.tensors import local_part
from .sketch import samples


def instances_of(kind: type) -> list[Any]:
    """Not by `isinstance`, which would wake every lazy proxy."""
    return [found for found in gc.get_objects() if issubclass(type(found), kind)]


def dense(value: Any) -> torch.Tensor | None:
    part = local_part(value)
    return part if part is not None and part.numel() and not part.is_meta else None


def dense_parts(values: Iterable[Any]) -> list[torch.Tensor]:
    return [part for part in map(dense, values) if part is not None]


def structure_of(weights: Iterable[torch.Tensor]) -> str:
    """Sketches of several weights can be compared only where this is the same."""
    shapes = sorted(tuple(weight.shape) for weight in weights)
    return f"{zlib.crc32(repr(shapes).encode()):08x}"


def leaves_of(losses: Iterable[torch.Tensor]) -> Iterator[torch.Tensor]:
    """What a backward pass would give gradients to."""
    waiting = [loss.grad_fn for loss in losses]
    seen = set()
    while waiting:
        node = waiting.pop()
        if node is not None and node not in seen:
            seen.add(node)
            waiting += [following for following, _ in node.next_functions]
            if hasattr(node, "variable"):
                yield node.variable


def _state_of(module: torch.nn.Module) -> list[torch.Tensor]:
    """What it would save, as opposed to its caches."""
    fields = vars(module)
    caches = fields.get("_non_persistent_buffers_set", ())
    named = [*fields.get("_parameters", {}).items(), *fields.get("_buffers", {}).items()]
    return [tensor for name, tensor in named if name not in caches]


class Weights:
    def __init__(self) -> None:
        self._nudge = 0.0
        self._samples = WeakIdKeyDictionary()
        self._trained = WeakIdKeyDictionary()
        self._used = WeakIdKeyDictionary()

    def use(self, weights: Iterable[torch.Tensor], *, trains: bool = False) -> None:
        weights = list(weights)
        if any(dense(weight) is not None and weight not in self._samples for weight in weights):
            # A teacher, or an average of the weights, may not be called for hours.
            others = map(_state_of, instances_of(torch.nn.Module))
            self._follow([*weights, *(tensor for state in others for tensor in state)])
        for weight in weights:
            self._used[weight] = True
            if trains:
                self._trained[weight] = True

    def nudge(self, error: float) -> None:
        """Gives each weight a relative error of this size, now or when it is first met."""
        self._nudge = error
        followed = list(self._samples)
        self._samples.clear()
        self._follow(followed)

    def is_any_trained(self, weights: Iterable[torch.Tensor]) -> bool:
        return any(weight in self._trained for weight in weights)

    def structure(self) -> str:
        return structure_of(weight for weight in self._used if dense(weight) is not None)

    def have_moved(self) -> bool:
        return any(is_trained and move.any() for is_trained, move in self._moves(keeps=False))

    def take_moves(self) -> list[tuple[bool, torch.Tensor]]:
        """Since the last call: whether each is trained, and a sample of its change."""
        return list(self._moves(keeps=True))

    def _moves(self, *, keeps: bool) -> Iterator[tuple[bool, torch.Tensor]]:
        followed = [tensor for tensor in self._samples if dense(tensor) is not None]
        for tensor in followed:
            if tensor.is_leaf and tensor.grad is not None:
                self._trained[tensor] = True
        wanted = [tensor for tensor in followed if keeps or tensor in self._trained]
        for tensor, now in zip(wanted, samples(dense_parts(wanted))):
            before = self._samples[tensor]
            if keeps:
                self._samples[tensor] = now
            if now.shape == before.shape:
                yield tensor in self._trained, torch.where(now == before, 0, now - before)

    def _follow(self, tensors: list[torch.Tensor]) -> None:
        new = WeakIdKeyDictionary()
        for tensor in tensors:
            part = dense(tensor)
            if part is None or tensor in self._samples or tensor in new:
                continue
            if part.is_floating_point() or part.is_complex():
                if self._nudge and isinstance(tensor, torch.nn.Parameter):
                    self._give_error(part.data)
                new[tensor] = part
        for tensor, first in zip(new, samples(new.values())):
            self._samples[tensor] = first

    def _give_error(self, weight: torch.Tensor) -> None:
        places = torch.arange(weight.numel(), device=weight.device).view(weight.shape)
        size = max(self._nudge, torch.finfo(weight.dtype).eps)
        weight.copy_(weight * (1 + size * places.square().remainder(1009).cos()))
