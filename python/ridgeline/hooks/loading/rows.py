"""Notes which rows of a dataset's bulky containers a batch reads, and digests them.

A worker holds the data as it was at the fork. Comparing all of it for each batch would be too slow,
so in the worker a stand-in records the keys that are read. The worker and the main process then
digest just those rows. Equal digests show that the batch was made from the data as it is now.
"""

from __future__ import annotations

import io
import operator
import pickle
import sys
import zlib
from collections.abc import Iterator
from typing import Any

import torch

from ..audit.natives import is_table
from ..core.tensors import map_leaves

Keys = Any  # a list of them, or WHOLE
WHOLE = None

_FORM = frozenset({"shape", "size", "ndim", "dim", "dtype", "device", "columns"})


class Recorded:
    """Stands for a container. Any use other than indexing counts as reading all of it."""

    def __init__(self, container: Any) -> None:
        self.container = container
        self.keys_read: Keys = []

    def note(self, key: Any) -> None:
        if self.keys_read is not WHOLE:
            self.keys_read.append(key)

    def whole(self) -> Any:
        self.keys_read = WHOLE
        return self.container

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # for `isinstance`
        return type(self.container)

    def __len__(self) -> int:
        return len(self.container)

    def __getitem__(self, key: Any) -> Any:
        if is_table(self.container):
            return self.whole()[key]
        self.note(key)
        return self.container[key]

    def __contains__(self, key: Any) -> bool:
        if not isinstance(self.container, dict):
            return key in self.whole()
        self.note(key)
        return key in self.container

    def __iter__(self) -> Iterator[Any]:
        return iter(self.whole())

    def __getattr__(self, name: str) -> Any:
        if name == "get" and isinstance(self.container, dict):
            return lambda key, default=None: self[key] if key in self else default  # noqa: SIM401
        if name in ("iloc", "iat", "loc", "at") and is_table(self.container):
            return _TableIndexer(self, name)
        found = getattr(self.container, name)
        if name not in _FORM:
            self.whole()
        return found

    def __eq__(self, other: object) -> Any:
        return self.whole() == other

    def __ne__(self, other: object) -> Any:
        return self.whole() != other

    __hash__ = None  # type: ignore[assignment]

    @classmethod
    def __torch_function__(cls, act: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = map_leaves(
            lambda leaf: leaf.whole() if type(leaf) is cls else leaf, (args, kwargs or {})
        )
        return act(*args, **kwargs)


class _TableIndexer:
    def __init__(self, table: Recorded, name: str) -> None:
        self._table, self._name = table, name

    def __getitem__(self, key: Any) -> Any:
        table, row = self._table.container, key[0] if type(key) is tuple else key
        try:
            place = row if self._name.startswith("i") else table.index.get_loc(row)
            self._table.note(operator.index(place))
        except Exception:  # a slice, a mask, or a label of many rows
            self._table.whole()
        return getattr(table, self._name)[key]


def _bytes_of(array: Any) -> Any:
    if isinstance(array, torch.Tensor):
        return array.detach().contiguous().view(-1).view(torch.uint8).numpy()
    return sys.modules["numpy"].ascontiguousarray(array).reshape(-1).view("u1")


class _ValuePickler(pickle.Pickler):
    """Equal values give equal bytes, whatever their addresses and whatever they are views of."""

    def reducer_override(self, value: Any) -> Any:
        numpy: Any = sys.modules.get("numpy")
        is_array = numpy and isinstance(value, numpy.ndarray) and not value.dtype.hasobject
        if is_array or isinstance(value, torch.Tensor):
            return tuple, ((str(value.dtype), *value.shape, zlib.crc32(_bytes_of(value))),)
        if is_table(value):
            return tuple, ((list(value.index), value.to_numpy().tolist()),)
        return NotImplemented


def _rows_of(container: Any, keys: Keys) -> Any:
    if keys is WHOLE:
        return container
    if isinstance(container, dict):
        return [(key in container, container.get(key)) for key in keys]
    if is_table(container):
        return container.iloc[keys]
    if hasattr(container, "shape") and {*map(type, keys)} == {int}:
        return container[keys]
    return [container[key] for key in keys]


def digest(container: Any, keys: Keys) -> int:
    form = len(container), *(str(getattr(container, n, "")) for n in ("shape", "dtype", "columns"))
    pickler = _ValuePickler(stream := io.BytesIO(), pickle.HIGHEST_PROTOCOL)
    pickler.fast = True  # no memo, which would tell equal objects from one object
    pickler.dump((form, _rows_of(container, keys)))
    return zlib.crc32(stream.getbuffer())
