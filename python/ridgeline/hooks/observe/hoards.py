"""Finds the variable in which a loop keeps more and more, and the line that adds to it."""

from __future__ import annotations

import collections
import itertools
import linecache
import re
import sys
import traceback
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from .frames import owner_of, short_path
from .variables import variables_of

_CONTAINERS = (list, dict, collections.deque, collections.defaultdict, collections.OrderedDict)
_GRAPH_BYTES = 1 << 20  # a guess, which only ranks the suspects
_MAX_PARTS = 16
_MIN_TERMS = 12  # of a sum that spans steps


class _Place(NamedTuple):
    path: str
    name: str

    def line(self) -> int | None:
        name = re.escape(self.name)
        adds = re.compile(
            rf"\b{name}(\[.*\])?(\.(append|extend|update)\(| *\+=)|\b{name}\[.*\] *= "
        )
        lines = enumerate(linecache.getlines(self.path), 1)
        return next((number for number, text in lines if adds.search(text)), None)


def _bytes_of(item: Any, depth: int = 2) -> int:
    if type(item) is torch.Tensor:
        return item.numel() * item.element_size() + _GRAPH_BYTES * (item.grad_fn is not None)
    if depth > 0 and isinstance(item, (list, tuple, dict)):
        parts = itertools.islice(dict.values(item) if isinstance(item, dict) else item, _MAX_PARTS)
        return sys.getsizeof(item) + sum(_bytes_of(part, depth - 1) for part in parts)
    return item.nbytes if type(item).__name__ == "ndarray" else sys.getsizeof(item)


def _is_long_sum(tensor: torch.Tensor) -> bool:
    node: Any = tensor.grad_fn
    for _ in range(_MIN_TERMS):
        if node is None or not node.name().startswith("AddBackward"):
            return False
        node = node.next_functions[0][0]
    return True


def _variables() -> Iterator[tuple[_Place, Any]]:
    """Those of the user's running functions, and the attributes of the user's own objects."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        is_own = owner_of(frame.f_code.co_filename) == "user"
        variables = {**(frame.f_globals if is_own else {}), **variables_of(frame)}
        for name, value in variables.items():
            if is_own:
                yield _Place(frame.f_code.co_filename, name), value
            path = getattr(sys.modules.get(type(value).__module__), "__dict__", {}).get("__file__")
            if path and owner_of(path) == "user":
                for key, part in list(getattr(value, "__dict__", {}).items()):
                    yield _Place(path, key), part


class Hoards:
    def __init__(self) -> None:
        self._lengths: dict[_Place, int] = {}
        self._added_bytes: collections.Counter[_Place] = collections.Counter()
        self._sums: set[_Place] = set()

    def look(self) -> None:
        """Call on the job's thread."""
        for place, value in dict(_variables()).items():
            if type(value) is torch.Tensor and _is_long_sum(value):
                self._sums.add(place)
            elif type(value) in _CONTAINERS and value:
                added = len(value) - self._lengths.get(place, len(value))
                self._lengths[place] = len(value)
                last = next(reversed(value.values() if isinstance(value, dict) else value))
                self._added_bytes[place] += added * _bytes_of(last) if added else 0

    def describe(self) -> str:
        """The likeliest, or "" if there is none."""
        kept = [(place, size) for place, size in self._added_bytes.most_common(3) if size > 0]
        suspects = [(place, "keeps more in each step") for place, n in kept if n >= _GRAPH_BYTES]
        suspects += [
            (place, "adds up tensors that keep their graphs") for place in sorted(self._sums)
        ]
        for place, fault in suspects:
            if (line := place.line()) is not None:
                return f"`{place.name}` {fault}, at {short_path(place.path)}:{line}."
        return ""
