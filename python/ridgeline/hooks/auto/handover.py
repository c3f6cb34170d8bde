"""Has a loader's own workers send small tensors by value.

PyTorch puts each in shared memory, and the job then connects to the worker to get its descriptor,
which waits for that worker's GIL. For a small batch that takes longer than a step. Only PyTorch's
own collate function is covered, since each tensor that it gives is new and has no other owner.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.utils.data import DataLoader, default_collate
from torch.utils.data._utils import collate

from ..appliers import _ledger as ledger
from ..appliers._applier import ProcessApplier
from ..core import state
from ..core.patches import APPLIES, Function, overriding

MAX_BYTES = 2**18  # a pipe takes more no sooner than shared memory does

_STOCK_WAYS = dict(collate.default_collate_fn_map)
_LINES = "DataLoader(..., collate_fn=...)  # that returns NumPy arrays, which need no shared memory"


def _rebuild(shape: tuple[int, ...], dtype: torch.dtype, values: bytes) -> torch.Tensor:
    tensor = torch.empty(shape, dtype=dtype, device="cpu")
    ctypes.memmove(tensor.data_ptr(), values, len(values))
    return tensor


class _ByValue:
    """Is a contiguous tensor again once it is unpickled."""

    def __init__(self, tensor: torch.Tensor) -> None:
        values = ctypes.string_at(tensor.data_ptr(), tensor.nbytes)
        self._parts = tuple(tensor.shape), tensor.dtype, values

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, self._parts


def _is_small(tensor: Any, count: int = 1) -> bool:
    return (
        type(tensor) is torch.Tensor
        and tensor.is_cpu
        and tensor.layout == torch.strided
        and not (tensor.requires_grad or tensor.is_nested or tensor.is_quantized)
        and 0 < count * tensor.nbytes <= MAX_BYTES
    )


def _gather(stock: Callable[..., Any], items: Any, *, collate_fn_map: Any) -> Any:
    if _is_small(items[0], len(items)) and all(type(item) is torch.Tensor for item in items):
        batch = torch.stack(items, 0, out=items[0].new_empty(len(items), *items[0].shape))
    else:
        batch = stock(items, collate_fn_map=collate_fn_map)
    return _ByValue(batch) if _is_small(batch) and batch.is_contiguous() else batch


_WAYS = {kind: functools.partial(_gather, stock) for kind, stock in _STOCK_WAYS.items()}


def _collate_by_value(items: Any) -> Any:
    """A container of the script's own class may do more with its parts than hold them."""
    if collate.default_collate_fn_map != _STOCK_WAYS or not _is_plain(items[0]):
        return default_collate(items)
    return collate.collate(items, collate_fn_map=_WAYS)


def _is_plain(item: Any) -> bool:
    if type(item) in (tuple, list, dict):
        return all(map(_is_plain, item.values() if type(item) is dict else item))
    return isinstance(item, tuple(_STOCK_WAYS))


class Handover(ProcessApplier):
    FIX = "handover"

    def install(self, amount: int) -> None:
        self.patches.add(DataLoader, "_get_iterator", self._by_value, APPLIES)

    @property
    def uses(self) -> int:
        """It is settled as a pass begins, so it is never timed."""
        return 0

    def _by_value(self, plain: Function) -> Function:
        def get_iterator(loader: Any) -> Any:
            is_stock = loader.collate_fn is default_collate
            if not loader.num_workers or not is_stock or state.is_dry_run():
                return plain(loader)
            ledger.applied(self.FIX, _LINES, loader)
            with overriding([(vars(loader), "collate_fn", _collate_by_value)]):
                return plain(loader)

        return get_iterator
