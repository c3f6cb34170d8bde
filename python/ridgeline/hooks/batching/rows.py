"""Takes each item's row of a dataset's list, dict, array or tensor, as it is now."""

from __future__ import annotations

import types
from typing import Any

import numpy as np
import torch

from .values import NUMBERS, Arrays, Each, Lists, Numbers, Tensors, Unbatchable

_ARRAYS = (np.ndarray, np.memmap)
CONTAINERS = (list, tuple, dict, range, torch.Tensor, *_ARRAYS)


def varies(key: Any) -> bool:
    if type(key) is tuple:
        return any(map(varies, key))
    return isinstance(key.stop if type(key) is slice else key, Each)


def rows_of(container: Any, key: Any) -> Any:
    if type(container) not in (torch.Tensor, *_ARRAYS):
        if type(key) is slice:
            places = _window(key, len(container)).tolist()
            return _stacked([container[window[0] : window[-1] + 1] for window in places])
        return _stacked([container[place] for place in _places(key).tolist()])
    first, *rest = key if type(key) is tuple else [key]
    places = _window(first, len(container)) if type(first) is slice else _places(first)
    rows = (
        Tensors.of(_gathered(container, places))
        if torch.is_tensor(container)
        else Arrays(np.asarray(container[places]))
    )
    return rows[(*[slice(None)] * (places.ndim - 1), *rest)] if rest else rows


def _places(key: Any) -> np.ndarray:
    key = key.numpy() if type(key) is Tensors else key
    if type(key) not in (Numbers, Arrays) or key.rows.dtype.kind != "i" or key.rows.ndim != 1:
        raise Unbatchable("it takes more than a row or a window for an item")
    return key.rows


def _window(key: slice, length: int) -> np.ndarray:
    starts, stops = _places(key.start), _places(key.stop)
    widths = stops - starts
    is_inside = starts.min() >= 0 and stops.max() <= length
    if key.step is not None or not is_inside or not 0 < widths.min() == widths.max():
        raise Unbatchable("its windows differ in length")
    return starts[:, None] + np.arange(widths[0])


def _gathered(tensor: torch.Tensor, places: np.ndarray) -> torch.Tensor:
    if tensor.is_cpu and tensor.dtype != torch.bfloat16:
        return torch.from_numpy(tensor.numpy()[places])  # on one thread, with no others to wake
    if not -len(tensor) <= places.min() <= places.max() < len(tensor):
        raise IndexError  # which a GPU would raise too late, and for good
    return tensor[torch.from_numpy(places).to(tensor.device)]


def _stacked(entries: Any) -> Any:
    first = entries[0]
    kind = type(first)
    if len({(type(entry), getattr(entry, "dtype", None)) for entry in entries}) > 1:
        raise Unbatchable("its items differ in type")
    if kind in NUMBERS:
        return Numbers(np.array(entries, {float: np.float64, int: np.int64}.get(kind, bool)))
    if kind is list and len(set(map(len, entries))) == 1:
        return Lists(np.array(entries))
    if kind is np.ndarray or isinstance(first, np.generic):
        return Arrays(np.stack(entries) if kind is np.ndarray else np.array(entries))
    if kind is torch.Tensor:
        return Tensors.of(torch.stack(entries))
    if kind is tuple and len(set(map(len, entries))) == 1:
        return tuple(map(_stacked, zip(*entries)))
    if kind is dict and all(entry.keys() == first.keys() for entry in entries):
        return types.MappingProxyType({key: _stacked([e[key] for e in entries]) for key in first})
    raise Unbatchable(f"it takes a {kind.__name__} for each item")
