"""Tensors inside arguments and results."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from operator import is_
from typing import Any

import torch
from torch.utils._pytree import tree_flatten, tree_unflatten


def parameters_of(module: torch.nn.Module) -> Iterator[torch.nn.Parameter]:
    """Not by its own method, which a script may have overridden to give anything."""
    return (weight for _, weight in torch.nn.Module.named_parameters(module))


def tensors_in(value: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_flatten(value)[0] if isinstance(leaf, torch.Tensor)]


def map_leaves(change: Callable[[Any], Any], value: Any) -> Any:
    """A container in which nothing changes stays the same object, since the job may write to it."""
    parts, layout = tree_flatten(value, is_leaf=lambda part: part is not value)
    if layout.is_leaf():
        return change(value)
    changed = [map_leaves(change, part) for part in parts]
    return value if all(map(is_, changed, parts)) else tree_unflatten(changed, layout)


def map_tensors(change: Callable[[torch.Tensor], torch.Tensor], value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return change(value)
    return map_leaves(lambda leaf: change(leaf) if isinstance(leaf, torch.Tensor) else leaf, value)


def local_part(value: Any) -> torch.Tensor | None:
    """A plain dense tensor as it is, or this rank's shard of a distributed one."""
    tensor = getattr(value, "_local_tensor", value)
    is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter)
    return tensor if is_plain and tensor.layout == torch.strided and not tensor.is_nested else None
