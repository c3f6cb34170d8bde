"""What stands behind a tensor on `meta`: where the job believes it is, and what is known of it."""

from __future__ import annotations

import enum
import itertools
from typing import Any

import torch

from .allocator import Block
from .log import log

_is_meta = torch._C.TensorBase.is_meta.__get__
_storage_of = torch._C.TensorBase.untyped_storage
_numbers = itertools.count()


class Place(enum.IntEnum):
    """As the index of a `meta` device, it tells a copy where to go."""

    GPU = 1
    HOST = 2  # weights that are too large to make for real
    META = 3


class FakeStorage:
    """It lives on the storage, and so ends with the last tensor that shares it."""

    __slots__ = ("block", "event", "guess", "number", "place", "values")

    def __init__(self, place: Place) -> None:
        self.place = place
        self.number = next(_numbers)
        self.block: Block | None = None
        self.values: Any = None  # a real storage, if they are known
        self.guess: int | None = None  # of every element, if they are not
        self.event: int | None = None  # of a collective that is writing it

    def resize(self, size_bytes: int) -> None:
        if self.block is not None:
            log.allocator.free(self.block)
        needs_block = size_bytes > 0 and self.place is Place.GPU
        self.block = log.allocate(size_bytes) if needs_block else None

    def __del__(self) -> None:
        if self.block is not None and log is not None:  # it is None as Python ends
            log.allocator.free(self.block)


def fake_of(tensor: torch.Tensor) -> FakeStorage | None:
    """None for a real tensor. One that C++ made out of our sight is on the GPU."""
    with torch._C.DisableTorchFunction():
        if not _is_meta(tensor):
            return None
        storage = _storage_of(tensor)
    return storage.__dict__.get("_fake") or make_fake(storage, Place.GPU)


def make_fake(storage: torch.UntypedStorage, place: Place) -> FakeStorage:
    fake = storage.__dict__["_fake"] = FakeStorage(place)
    return fake


def adopt(tensor: torch.Tensor, place: Place) -> FakeStorage:
    """Gives an op's result its memory, unless it shares that of another tensor."""
    storage = _storage_of(tensor)
    fake = storage.__dict__.get("_fake")
    if fake is None:
        fake = make_fake(storage, place)
        fake.resize(storage.nbytes())
    return fake


def is_plain(kind: Any) -> bool:
    """Whether a class of tensors leaves its ops to PyTorch."""
    return kind.__torch_dispatch__ is torch.Tensor.__torch_dispatch__


def place_named(device: Any) -> Place:
    kind = "cuda" if isinstance(device, int) else torch.device(device).type
    return {"cuda": Place.GPU, "meta": Place.META}.get(kind, Place.HOST)


def tensors_in(value: Any) -> list[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        return [value]
    found: list[torch.Tensor] = []
    for item in value if isinstance(value, (list, tuple)) else ():
        if isinstance(item, torch.Tensor):
            found.append(item)
        elif isinstance(item, (list, tuple)):
            found += tensors_in(item)
    return found


def mapped(value: Any, change: Any) -> Any:
    """The same lists, tuples and dictionaries, with each tensor changed."""
    if isinstance(value, torch.Tensor):
        return change(value)
    if isinstance(value, (list, tuple)) and not isinstance(value, torch.Size):
        items = [mapped(item, change) for item in value]
        return items if isinstance(value, list) else tuple(items)
    if isinstance(value, dict):
        return {key: mapped(item, change) for key, item in value.items()}
    return value
