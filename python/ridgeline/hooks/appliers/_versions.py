"""Tells when a weight may have changed, for the fixes that keep a copy of it."""

from __future__ import annotations

import functools
from typing import Any

import torch

from ..core.patches import APPLIES, lasting

_PLAIN_DATA: Any = torch.Tensor.data
_data_uses: dict[int, int] = {}  # by the id of each weight that was asked about


class _CountedData:
    """`weight.data *= mask`, as in pruning or merging an adapter, leaves no other trace."""

    def __get__(self, weight: Any, kind: Any = None) -> Any:
        if id(weight) in _data_uses:
            _data_uses[id(weight)] += 1
        return _PLAIN_DATA.__get__(weight, kind)

    def __set__(self, weight: Any, value: Any) -> None:
        _PLAIN_DATA.__set__(weight, value)


@functools.cache
def watch() -> None:
    counted: Any = _CountedData()
    lasting.add(torch.nn.Parameter, "data", lambda _: counted, APPLIES)


def version(weight: torch.Tensor) -> tuple[Any, int]:
    """Which tensor it is, and a count that grows when it may have been written."""
    writes = 0 if weight.is_inference() else weight._version
    place = id(weight), weight.data_ptr(), weight.shape
    return place, writes + _data_uses.setdefault(id(weight), 0)
