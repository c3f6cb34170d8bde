"""The places where Python keeps mutable state. Each can be read, compared and written back."""

from __future__ import annotations

import pickle
import sys
from collections.abc import Callable
from dataclasses import dataclass
from operator import is_
from typing import Any

import torch

ABSENT: Any = type("Absent", (), {})()
_BY_VALUE = (int, float, str, bytes)


class Cell:
    """`holder` keeps the state, and `name` is how the job's code calls it."""

    def __init__(self, holder: Any, name: str) -> None:
        self.holder, self.name = holder, name

    @property
    def key(self) -> Any:
        """The same for this place in any walk."""
        return id(self.holder)

    def read(self) -> Any:
        raise NotImplementedError

    def holds(self, saved: Any) -> bool:
        raise NotImplementedError

    def write(self, saved: Any) -> None:
        raise NotImplementedError


class References(Cell):
    """State that is a tuple of other objects, which have cells of their own."""

    def holds(self, saved: Any) -> bool:
        now = self.read()
        return len(now) == len(saved) and (all(map(is_, now, saved)) or all(map(same, now, saved)))

    def entries(self, held: Any) -> dict[str, Any]:
        """The references in a reading, by their names."""
        return {f"{self.name}[{place}]": value for place, value in enumerate(held)}

    def news(self, saved: Any) -> list[tuple[str, Any]]:
        """The references that are not as they were, with their names."""
        old, now = self.entries(saved), self.entries(self.read())
        return [(name, x) for name, x in now.items() if not same(x, old.get(name, ABSENT))]


def same(one: Any, other: Any) -> bool:
    """Assigning an equal number again is no change."""
    return one is other or (type(one) is type(other) and type(one) in _BY_VALUE and one == other)


class Items(References):
    """A list, a set or a deque."""

    def read(self) -> Any:
        return tuple(self.holder)

    def live_views(self) -> list[Any]:
        return [self.holder]

    def write(self, saved: Any) -> None:
        self.holder.clear()
        (self.holder.update if isinstance(self.holder, set) else self.holder.extend)(saved)


class Mapping(References):
    """A dict, as its keys and then its values. A subclass's own methods are passed over."""

    def __init__(self, holder: Any, name: str, base: Any = dict) -> None:
        super().__init__(holder, name)
        self._base = base

    def read(self) -> Any:
        return (*self._base.keys(self.holder), *self._base.values(self.holder))

    def holds(self, saved: Any) -> bool:
        return super().holds(saved) if saved else not dict.__len__(self.holder)

    def live_views(self) -> list[Any]:
        return [self._base.keys(self.holder), self._base.values(self.holder)]

    def write(self, saved: Any) -> None:
        self._base.clear(self.holder)
        for key, value in zip(saved, saved[len(saved) // 2 :]):
            self._base.__setitem__(self.holder, key, value)

    def entries(self, held: Any) -> dict[str, Any]:
        pairs = enumerate(zip(held, held[len(held) // 2 :]))
        return {f"{self.name}.{key if type(key) is str else place}": x for place, (key, x) in pairs}


class Binding(References):
    """One global variable, class attribute, slot or variable of a closure."""

    def __init__(self, holder: Any, name: str, attribute: str, slot: Any = None) -> None:
        super().__init__(holder, name)
        self.attribute, self._slot = attribute, slot
        self.names = None if slot else holder if isinstance(holder, dict) else vars(holder)

    @property
    def key(self) -> Any:
        return id(self.holder), self.attribute

    def holds(self, saved: Any) -> bool:
        return same(self.read()[0], saved[0])

    def read(self) -> Any:
        if self.names is not None:
            return (self.names.get(self.attribute, ABSENT),)
        try:
            return (self._slot.__get__(self.holder),)
        except (AttributeError, ValueError):  # it is empty
            return (ABSENT,)

    def write(self, saved: Any) -> None:
        holder, attribute, (value,) = self.holder, self.attribute, saved
        if self._slot is not None:
            self._slot.__delete__(holder) if value is ABSENT else self._slot.__set__(holder, value)
        elif isinstance(holder, dict):
            holder.pop(attribute) if value is ABSENT else holder.update({attribute: value})
        else:
            delattr(holder, attribute) if value is ABSENT else setattr(holder, attribute, value)

    def entries(self, held: Any) -> dict[str, Any]:
        return {self.name: held[0]}


class Native(Cell):
    """State inside a C object. With no `put`, it can be watched but not taken back."""

    def __init__(
        self,
        holder: Any,
        name: str,
        get: Callable[[Any], Any],
        put: Callable[[Any, Any], Any] | None = None,
    ) -> None:
        super().__init__(holder, name)
        self._get, self.put = get, put

    def read(self) -> Any:
        return pickle.dumps(self._get(self.holder))

    def holds(self, saved: Any) -> bool:
        return self.read() == saved

    def write(self, saved: Any) -> None:
        if self.put is not None:
            self.put(self.holder, pickle.loads(saved))


class Array(Cell):
    """The values of a NumPy array."""

    def read(self) -> Any:
        return self.holder.copy()

    def holds(self, saved: Any) -> bool:
        array = self.holder
        if array.shape != saved.shape or array.dtype != saved.dtype:
            return False
        if array.nbytes < 2**16 or array.dtype.kind not in "biuf":
            return array.tobytes() == saved.tobytes()
        bits = f"u{min(array.itemsize, 8)}"  # so that a NaN equals itself
        return sys.modules["numpy"].array_equal(array.view(bits), saved.view(bits))

    def write(self, saved: Any) -> None:
        self.holder[...] = saved


@dataclass
class SavedTensor:
    memory: torch.Tensor  # what `.data` was, which an assignment to it replaces
    requires_grad: bool
    values: torch.Tensor | None


_AS_BITS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def _bits(tensor: torch.Tensor) -> torch.Tensor:
    is_real = tensor.is_floating_point()
    return tensor.view(_AS_BITS[tensor.itemsize]) if is_real else tensor


def geometry_of(tensor: torch.Tensor) -> Any:
    return tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()


class TensorValues(Cell):
    """A dense tensor's memory and its values, however they are written."""

    def read(self, copy: Callable[[torch.Tensor], torch.Tensor | None] = torch.clone) -> Any:
        memory = torch._C.TensorBase.data.__get__(self.holder)  # with a version of its own
        return SavedTensor(memory, self.holder.requires_grad, copy(memory))

    def holds(self, saved: Any) -> bool:
        tensor, values = self.holder, saved.values
        if (geometry_of(tensor), tensor.requires_grad) != (
            geometry_of(saved.memory),
            saved.requires_grad,
        ):
            return False
        return values is None or torch.equal(_bits(saved.memory).to(values.device), _bits(values))

    def write(self, saved: Any) -> None:
        tensor = self.holder
        with torch.inference_mode(tensor.is_inference()), torch.no_grad():
            if geometry_of(tensor) != geometry_of(saved.memory):
                tensor.data = saved.memory
            if tensor.is_leaf:
                tensor.requires_grad = saved.requires_grad
            if saved.values is not None:
                tensor.data.copy_(saved.values)  # the version stays, for a graph that saved it
