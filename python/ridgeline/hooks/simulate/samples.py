"""The parts of a sample or of a batch, and their size."""

from __future__ import annotations

import numbers
import os
from collections.abc import Iterator, Mapping
from typing import Any

import torch

_MAX_PATH = 1024


def is_flat(value: Any) -> bool:
    """A list of numbers, such as tokens."""
    return isinstance(value, list) and bool(value) and isinstance(value[0], (int, float))


def leaves_of(sample: Any) -> Iterator[Any]:
    if isinstance(sample, Mapping):
        sample = tuple(sample.values())
    if isinstance(sample, (list, tuple)) and not is_flat(sample):
        for part in sample:
            yield from leaves_of(part)
    elif hasattr(sample, "to_dict"):  # such as a graph of PyTorch Geometric
        yield from leaves_of(sample.to_dict())
    else:
        yield sample


def shape_of(leaf: Any) -> tuple[int, ...]:
    """That of an object of no known kind is (1,)."""
    if leaf is None or isinstance(leaf, numbers.Number):
        return ()
    if isinstance(leaf, (str, bytes, list)):
        return (len(leaf),)
    shape = getattr(leaf, "shape", getattr(leaf, "size", None))  # of an array, or of a picture
    return tuple(shape) if isinstance(shape, tuple) else (1,)


def size_of(sample: Any) -> int:
    """Its elements, or its characters while it is still text."""
    return sum(torch.Size(shape_of(leaf)).numel() for leaf in leaves_of(sample))


def names_file(leaf: Any) -> bool:
    is_text = isinstance(leaf, str) and len(leaf) < _MAX_PATH
    return isinstance(leaf, os.PathLike) or (is_text and os.path.exists(leaf))


def holds_data(sample: Any, *, is_batch: bool = False) -> bool:
    """More than the indices or the paths by which the data is fetched later."""

    def is_data(leaf: Any) -> bool:
        is_numbers = is_flat(leaf) or hasattr(leaf, "shape")
        return len(shape_of(leaf)) > (is_batch and is_numbers) and not names_file(leaf)

    return any(map(is_data, leaves_of(sample)))
