"""A tensor on the host whose values are computed when they are first needed, and where.

A script that moves it to the GPU has it computed there. Any other use computes it on the host, and
from then on it only stands for that tensor.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from ..core.tensors import map_leaves
from .uploads import target_gpu

_FORM_METHODS = frozenset({"size", "dim", "numel", "__len__"})
_FORM_FIELDS = frozenset({"shape", "ndim", "dtype", "device", "is_cuda", "is_cpu", "layout"})


def _reads_only_form(act: Any) -> bool:
    name = getattr(act, "__name__", "")
    field = getattr(getattr(act, "__self__", None), "__name__", "") if name == "__get__" else ""
    return name in _FORM_METHODS or field in _FORM_FIELDS


class Deferred(torch.Tensor):
    _compute: Callable[[torch.device], torch.Tensor]
    _on_host: torch.Tensor | None

    @classmethod
    def of(cls, shape: Any, dtype: torch.dtype, compute: Callable[[torch.device], Any]) -> Deferred:
        deferred: Any = torch.Tensor._make_wrapper_subclass(cls, shape, dtype=dtype, device="cpu")
        deferred._compute, deferred._on_host = compute, None
        return deferred

    @property
    def _local_tensor(self) -> torch.Tensor:
        """The name is the one by which a trial looks inside a tensor's subclass."""
        if self._on_host is None:
            self._on_host = self._compute(torch.device("cpu"))
        return self._on_host

    @classmethod
    def __torch_function__(cls, act: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        first, name = args[0] if args else None, getattr(act, "__name__", "")
        if type(first) is cls and first._on_host is None:
            if name in ("to", "cuda") and (gpu := target_gpu(name, args[1:], kwargs or {})):
                return first._compute(gpu)
            if _reads_only_form(act):
                with torch._C.DisableTorchFunctionSubclass():
                    return act(*args, **(kwargs or {}))
        return cls.__torch_dispatch__(act, types, args, kwargs)

    @classmethod
    def __torch_dispatch__(cls, act: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = map_leaves(
            lambda leaf: leaf._local_tensor if type(leaf) is cls else leaf, (args, kwargs or {})
        )
        return act(*args, **kwargs)
