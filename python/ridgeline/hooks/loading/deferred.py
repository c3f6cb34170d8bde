"""A tensor on the host whose values are computed when they are first needed, and where.

A script that moves it to the GPU has it computed there, even after reshaping it or joining it to
others. Any other use computes it on the host, and from then on it only stands for that tensor.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from ..core.tensors import map_leaves
from .uploads import target_gpu

_FORM_METHODS = frozenset({"size", "dim", "numel", "__len__"})
_FORM_FIELDS = frozenset({"shape", "ndim", "dtype", "device", "is_cuda", "is_cpu", "layout"})
_RESHAPES = frozenset({"view", "reshape", "flatten", "squeeze", "unsqueeze", "float", "contiguous"})
_HOST = torch.device("cpu")

Compute = Callable[[torch.device], torch.Tensor]


def _reads_only_form(act: Any) -> bool:
    name = getattr(act, "__name__", "")
    field = getattr(getattr(act, "__self__", None), "__name__", "") if name == "__get__" else ""
    return name in _FORM_METHODS or field in _FORM_FIELDS


def _destination(name: str, args: Any, kwargs: Any) -> torch.device | None:
    """The GPU, if the method moves a tensor to one."""
    if name == "cuda":
        return target_gpu(name, args[:1], {key: kwargs[key] for key in kwargs.keys() & {"device"}})
    device = kwargs.get("device", args[0] if args else None)
    return target_gpu(name, (device,), {}) if name == "to" else None


class Deferred(torch.Tensor):
    _compute: Compute  # the values as they were made
    _root: Deferred | None  # that this is a view of
    _on_host: torch.Tensor | None

    @classmethod
    def of(cls, shape: Any, dtype: torch.dtype, compute: Compute) -> Deferred:
        deferred: Any = torch.Tensor._make_wrapper_subclass(cls, shape, dtype=dtype, device="cpu")
        deferred._compute, deferred._root, deferred._on_host = compute, None, None
        return deferred

    @property
    def _local_tensor(self) -> torch.Tensor:
        """The name is the one by which a trial looks inside a tensor's subclass."""
        if self._on_host is None:
            root = self._root
            shape, _ = self._form
            self._on_host = self._compute(_HOST) if root is None else root._local_tensor.view(shape)
        return self._on_host

    @property
    def _is_pending(self) -> bool:
        return (self if self._root is None else self._root)._on_host is None

    @property
    def _form(self) -> tuple[torch.Size, torch.dtype]:
        with torch._C.DisableTorchFunctionSubclass():
            return self.shape, self.dtype

    def _blank(self) -> torch.Tensor:
        shape, dtype = self._form
        return torch.empty(shape, dtype=dtype, device="meta")

    @classmethod
    def __torch_function__(cls, act: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        first, name, kwargs = args[0] if args else None, getattr(act, "__name__", ""), kwargs or {}
        if type(first) is cls and first._is_pending:
            if gpu := _destination(name, args[1:], kwargs):
                return act(first._compute(gpu), *args[1:], **kwargs)
            if _reads_only_form(act):
                with torch._C.DisableTorchFunctionSubclass():
                    return act(*args, **kwargs)
            if name in _RESHAPES and cls not in map(type, args[1:]):
                blank = first._blank()
                if (changed := act(blank, *args[1:], **kwargs)) is blank:
                    return first
                if changed.dtype == blank.dtype and changed._base is blank:
                    return first._view(changed.shape)
        elif act is torch.cat and "out" not in kwargs and _are_pending(first):
            return cls._joined(first, args[1:], kwargs)
        return cls.__torch_dispatch__(act, types, args, kwargs)

    def _view(self, shape: torch.Size) -> Deferred:
        compute = self._compute
        view = Deferred.of(shape, self._form[1], lambda device: compute(device).view(shape))
        view._root = self if self._root is None else self._root
        return view

    @classmethod
    def _joined(cls, parts: Any, args: Any, kwargs: Any) -> Deferred:
        computes = [part._compute for part in parts]
        blank = torch.cat([part._blank() for part in parts], *args, **kwargs)
        return cls.of(
            blank.shape,
            blank.dtype,
            lambda device: torch.cat([compute(device) for compute in computes], *args, **kwargs),
        )

    @classmethod
    def __torch_dispatch__(cls, act: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = map_leaves(
            lambda leaf: leaf._local_tensor if type(leaf) is cls else leaf, (args, kwargs or {})
        )
        return act(*args, **kwargs)


def _are_pending(parts: Any) -> bool:
    return type(parts) in (list, tuple) and all(
        type(x) is Deferred and x._is_pending for x in parts
    )
