"""Notes which bytes of the GPU's memory each op of a step reads and writes, for the cache model."""

from __future__ import annotations

from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from ..core.tensors import local_part, tensors_in

MAX_OPS = 100_000
_ONLY_WRITE = ("copy_", "fill_", "zero_", "normal_", "uniform_", "bernoulli_")
_PICK_ROWS = ("embedding", "index", "index_select", "gather")
_NO_TRAFFIC = ("empty", "new_empty", "_unsafe_view", "record_stream", "set_", "resize_", "sym_")


def _extents(value: Any, device: str) -> list[list[int]]:
    """[address, bytes] of each tensor. An expanded dimension counts once."""
    extents = []
    for tensor in map(local_part, tensors_in(value)):
        if tensor is not None and tensor.device.type == device:
            size_bytes = tensor.element_size()
            for size, stride in zip(tensor.shape, tensor.stride()):
                size_bytes *= size if stride else min(size, 1)
            extents.append([tensor.data_ptr(), size_bytes])
    return extents


class AccessLog(TorchDispatchMode):
    supports_higher_order_operators = True

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Or Dynamo would give up, for good, on any function that it first met under this mode."""
        return True

    def __init__(self) -> None:
        super().__init__()
        self._device = "cuda" if torch.cuda.is_initialized() else "cpu"
        self.ops: list[Any] = []

    def __torch_dispatch__(self, op: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs or {}))
        if not hasattr(op, "_schema"):
            return result  # a higher-order operator, such as torch.cond
        name = op._schema.name.partition("::")[2]
        if len(self.ops) < MAX_OPS and not (op.is_view or name.startswith(_NO_TRAFFIC)):
            self._note(name, op._schema.arguments, args, kwargs or {}, result)
        return result

    def _note(self, name: str, formals: Any, args: Any, kwargs: Any, result: Any) -> None:
        given = [*zip(formals, args), *((f, kwargs[f.name]) for f in formals if f.name in kwargs)]
        reads: list[list[int]] = []
        writes: list[list[int]] = []
        for formal, value in given:
            is_written = formal.alias_info is not None and formal.alias_info.is_write
            if is_written:
                writes += _extents(value, self._device)
            if not (is_written and (formal.kwarg_only or name in _ONLY_WRITE)):
                reads += _extents(value, self._device)
        writes += [extent for extent in _extents(result, self._device) if extent not in writes]
        if name.endswith("_like") or name.startswith("new_"):
            reads = []
        if name in _PICK_ROWS and reads and writes:
            reads[0][1] = min(reads[0][1], writes[0][1])
        if writes:
            self.ops.append([name, reads, writes])
