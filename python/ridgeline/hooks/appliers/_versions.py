"""Tells when a tensor may have changed, for the fixes that keep a copy of it."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Sequence
from typing import Any

import torch

from ..core import state
from ..core.patches import APPLIES, lasting
from ._applier import Declined

_PLAIN_DATA: Any = torch.Tensor.data
_watched: weakref.WeakValueDictionary[int, torch.Tensor] = weakref.WeakValueDictionary()


class _VersionedData:
    """`weight.data *= mask`, as in pruning or merging an adapter, leaves the version as it was. So
    a watched tensor hands out an alias that shares its version, until the job trains."""

    def __get__(self, tensor: Any, kind: Any = None) -> Any:
        if id(tensor) in _watched and not state.trains:
            return tensor.detach()
        return _PLAIN_DATA.__get__(tensor, kind)

    def __set__(self, tensor: Any, value: Any) -> None:
        _PLAIN_DATA.__set__(tensor, value)
        if id(tensor) in _watched and not state.trains and not tensor.is_inference():
            torch.autograd.graph.increment_version(tensor)


@functools.cache
def _patch_data() -> None:
    versioned: Any = _VersionedData()
    lasting.add(torch.Tensor, "data", lambda _: versioned, APPLIES)


class Versions:
    def __init__(self, tensors: Sequence[torch.Tensor]) -> None:
        if any(tensor.is_inference() for tensor in tensors):
            raise Declined("the weights were made under inference_mode, which hides their changes")
        _patch_data()
        _watched.update((id(tensor), tensor) for tensor in tensors)
        self._tensors = tensors
        self._versions = [tensor._version for tensor in tensors]

    def changed(self) -> list[int]:
        """The places of those that have been written since it was last asked."""
        old, self._versions = self._versions, [tensor._version for tensor in self._tensors]
        if old == self._versions:
            return []
        return [place for place, version in enumerate(self._versions) if version != old[place]]
