"""One graph of a compiled function, with the memory that it reads and writes.

Its outputs lie in that memory, so it is launched again only when the job has let go of them all.
"""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import torch
from torch._C._dynamo.guards import _reinterpret_tensor

Boxed = Callable[[list[Any]], Sequence[Any]]  # it may empty the list
Launch = Callable[[], None]
Record = Callable[[Callable[[], None]], "Launch | None"]

address_of = torch._C.TensorBase.data_ptr
_start_of = torch._C.StorageBase.data_ptr
_count_users = torch._C._storage_Use_Count


def can_copy(tensor: torch.Tensor) -> bool:
    """Into a tensor of the same layout, which an expanded one does not allow."""
    return all(stride or size < 2 for size, stride in zip(tensor.shape, tensor.stride()))


def _copy_of(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.new_empty_strided(tensor.shape, tensor.stride()).copy_(tensor)


class _View(NamedTuple):
    input_place: int
    shape: tuple[int, ...]
    stride: tuple[int, ...]
    offset: int


class Capture:
    """Raises `NotImplementedError` if the call cannot be a graph."""

    def __init__(
        self, record: Record, function: Boxed, inputs: Sequence[Any], staged: Sequence[int]
    ) -> None:
        """The inputs at the places `staged` are copied in. All others must keep their address."""
        self._staged = staged
        self._buffers = [_copy_of(inputs[place]) for place in staged]
        given, outputs = list(inputs), list[Any]()
        for place, buffer in zip(staged, self._buffers):
            given[place] = buffer
        launch = record(lambda: outputs.extend(function(list(given))))
        if launch is None:
            raise NotImplementedError("it waits for the GPU")
        self._launch = launch
        self._lay_out(inputs, outputs)
        given.clear()
        outputs.clear()
        self._copied: list[int] = []
        self._state_when_free = self._state()
        users = Counter(buffer.untyped_storage()._cdata for buffer in self._buffers)
        users.update(storage._cdata for storage in self.storages)
        if any(_count_users(at._cdata) != 1 + users[at._cdata] for at in self.storages):
            raise NotImplementedError("it keeps a tensor that it returns")

    def _lay_out(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        """A launch lists the inputs, then `_owned`, `_borrowed` and `_constants`, and picks from
        those. An object that is returned twice must be one object again, or autograd would take it
        for two gradients that it may each keep."""
        fixed = {
            place: value
            for place, value in enumerate(inputs)
            if torch.is_tensor(value) and place not in self._staged
        }
        places = {id(value): place for place, value in fixed.items()}
        sharers: dict[int, list[int]] = {}
        for place, value in fixed.items():
            sharers.setdefault(value.untyped_storage()._cdata, []).append(place)
        owned, borrowed, constants = {}, {}, {}
        for value in outputs:
            if id(value) in places:
                continue
            if value is None or type(value) in (int, float, bool):
                constants[id(value)] = value
            elif type(value) is not torch.Tensor:
                raise NotImplementedError(f"it returns a {type(value).__name__}")
            elif sharing := sharers.get(value.untyped_storage()._cdata):
                borrowed[id(value)] = _view_of_input(value, inputs, sharing)
            else:
                owned[id(value)] = value
        for place, identity in enumerate([*owned, *borrowed, *constants], len(inputs)):
            places[identity] = place
        self._picks = [places[id(value)] for value in outputs]
        layouts = [(tensor, tuple(tensor.shape), tensor.stride()) for tensor in owned.values()]
        self._owned = [(_reinterpret_tensor(*layout, 0), *layout[1:]) for layout in layouts]
        self._borrowed, self._constants = list(borrowed.values()), list(constants.values())
        self.storages = [tensor.untyped_storage() for tensor in owned.values()]

    def _state(self) -> list[tuple[int, int, int]]:
        """Any tensor on a storage is one of its users. The job may also hold or resize it."""
        return [(_count_users(s._cdata), sys.getrefcount(s), _start_of(s)) for s in self.storages]

    def is_free(self) -> bool:
        return self._state() == self._state_when_free

    def held(self) -> set[int]:
        """The places, among the tensors that it owns, of those that the job still has."""
        states = zip(self._state(), self._state_when_free)
        return {place for place, (now, free) in enumerate(states) if now != free}

    def hand_out_copies(self, places: Collection[int]) -> None:
        """From now on. Not of those that share a storage, since their copies would not."""
        views = Counter(storage._cdata for storage in self.storages)
        self._copied = [
            place
            for place, (tensor, *_) in enumerate(self._owned)
            if place in places and views[self.storages[place]._cdata] == 1 and can_copy(tensor)
        ]

    def launch(self, inputs: Sequence[Any]) -> list[Any]:
        """Only while it is free."""
        if self._buffers:
            torch._foreach_copy_(self._buffers, [inputs[place] for place in self._staged])
        self._launch()
        owned = [_reinterpret_tensor(*tensor, 0) for tensor in self._owned]
        for place in self._copied:
            owned[place] = _copy_of(owned[place])
        borrowed = [_reinterpret_tensor(inputs[view[0]], *view[1:]) for view in self._borrowed]
        values = [*inputs, *owned, *borrowed, *self._constants]
        return [values[place] for place in self._picks]


def _view_of_input(view: torch.Tensor, inputs: Sequence[Any], sharing: Sequence[int]) -> _View:
    """Of the input that begins nearest before it, among those on its storage."""
    starts = {
        inputs[place].storage_offset(): place
        for place in sharing
        if inputs[place].dtype == view.dtype
        and inputs[place].storage_offset() <= view.storage_offset()
    }
    if not starts:
        raise NotImplementedError("it returns an input as another type")
    start = max(starts)
    return _View(starts[start], tuple(view.shape), view.stride(), view.storage_offset() - start)
