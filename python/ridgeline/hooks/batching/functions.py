"""The functions of Python, NumPy, PyTorch and PIL that a dataset may call on a whole batch."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from .recipe import Recipe
from .values import (
    MAPPED,
    NUMBERS,
    Arrays,
    Each,
    Images,
    Lists,
    Numbers,
    Tensors,
    Unbatchable,
    mapped,
    numbers_of,
    real,
)

# They see only what the sandbox shows them, and that refuses whatever would differ between items.
_PURE = (len, range, zip, enumerate, tuple, list, dict, slice, min, max, sum, abs, getattr, hasattr)


def _rows_of(value: Any) -> np.ndarray:
    if type(value) in (list, tuple) and all(type(entry) is Numbers for entry in value):
        return np.stack([entry.rows for entry in value], 1)
    value = value.numpy() if type(value) is Tensors else value
    if type(value) not in (Numbers, Lists, Arrays):
        raise Unbatchable("it makes an array of something that is no item's")
    return value.rows


def _array(value: Any, dtype: Any = None) -> Arrays:
    return Arrays(np.asarray(_rows_of(value), real(dtype)))


def _tensor(value: Any, dtype: torch.dtype | None = None) -> Tensors:
    tensors = value if type(value) is Tensors else Tensors.of(torch.from_numpy(_rows_of(value)))
    if dtype is None and type(value) not in (Arrays, Tensors) and tensors.dtype.is_floating_point:
        dtype = torch.get_default_dtype()
    return tensors.to(dtype) if dtype else tensors


def _typed_tensor(dtype: torch.dtype | None, value: Any) -> Tensors:
    if not (tensors := _tensor(value, dtype or torch.get_default_dtype())).ndim:
        raise Unbatchable("it makes a tensor of an item's size")
    return tensors


def _number(kind: type, value: Any) -> Any:
    if not isinstance(value, Each):
        return kind(value)
    rows = _rows_of(value)
    with np.errstate(all="raise"):
        return numbers_of(rows.reshape(len(rows)).astype(kind))


def _isinstance(value: Any, kinds: Any) -> bool:
    if isinstance(value, Each):
        return issubclass(value.item_type(), real(kinds))
    return isinstance(real(value), real(kinds))


def _joined(join: Any, parts: Any, dim: int = 0) -> Tensors:
    return mapped(lambda *tensors: join(tensors, dim), *real(parts))


def _channels_first(batch: torch.Tensor) -> torch.Tensor:
    return batch[:, None] if batch.dim() == 3 else batch.permute(0, 3, 1, 2)


def with_channels_first(arrays: Arrays) -> Recipe:
    return Recipe.of(torch.from_numpy(arrays.rows)).then(_channels_first)


def image_of(arrays: Any, mode: str | None = None) -> Images:
    if type(arrays) is Arrays and arrays.dtype == np.uint8 and arrays.shape[2:] in ((), (3,)):
        images = Images(with_channels_first(arrays))
        if arrays.ndim > 1 and mode in (None, images.mode):
            return images
    raise Unbatchable("an image is neither grey nor RGB")


def _as_method(name: str, value: Any, *args: Any, **kwargs: Any) -> Any:
    if not isinstance(value, Each):
        raise Unbatchable(f"it calls `{name}` on something that is no item's")
    return getattr(value, name)(*args, **kwargs)


def _table() -> dict[int, Callable[..., Any]]:
    partial = functools.partial
    pairs: list[tuple[Any, Callable[..., Any]]] = [
        *((function, function) for function in _PURE),
        *((kind, partial(_number, kind)) for kind in NUMBERS),
        (isinstance, _isinstance),
        (torch.is_tensor, lambda value: _isinstance(value, torch.Tensor)),
        *((make, _array) for make in (np.array, np.asarray, np.ascontiguousarray)),
        *((kind, partial(_array, dtype=kind)) for kind in (np.float32, np.float64, np.int64)),
        *((make, _tensor) for make in (torch.tensor, torch.as_tensor, torch.from_numpy)),
        (torch.Tensor, partial(_typed_tensor, None)),
        (torch.FloatTensor, partial(_typed_tensor, torch.float32)),
        (torch.LongTensor, partial(_typed_tensor, torch.int64)),
        *((join, partial(_joined, join)) for join in (torch.cat, torch.stack)),
        *((getattr(np, name), partial(_as_method, name)) for name in ("transpose", "reshape")),
    ]
    for name in (*MAPPED, "flatten", "squeeze", "unsqueeze", "reshape"):
        pairs += [(getattr(torch, name), partial(_as_method, name))] if name != "repeat" else []
    return {id(function): stand_in for function, stand_in in pairs}


_TABLE = _table()
_FROM_ARRAY = (("PIL.Image", "fromarray"), ("torchvision.utils", "_Image_fromarray"))


def stand_in_for(function: Any) -> Callable[..., Any] | None:
    if found := _TABLE.get(id(function)):
        return found
    makers = (getattr(sys.modules.get(module), name, None) for module, name in _FROM_ARRAY)
    return image_of if any(function is maker for maker in makers) else None
