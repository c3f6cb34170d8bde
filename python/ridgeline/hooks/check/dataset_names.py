"""The names by which a job could change what its loader gives."""

from __future__ import annotations

import gc
from collections.abc import Iterable, Iterator
from types import BuiltinFunctionType, FrameType, FunctionType, ModuleType
from typing import Any

from torch.utils.data import ConcatDataset, Subset

from ..audit.reach import Reach, is_bulky, owner_of_module


def _owner_of_class(kind: type) -> str:
    return owner_of_module(str(getattr(kind, "__module__", "builtins")))


def _parts_of(dataset: Any) -> Iterator[Any]:
    yield dataset
    if type(dataset) is Subset:
        yield from _parts_of(dataset.dataset)
    elif type(dataset) is ConcatDataset:
        for part in dataset.datasets:
            yield from _parts_of(part)


def _is_of_a_library(part: Any) -> bool:
    """PyTorch's others hold the job's arrays, which any view of them could change."""
    return type(part) in (Subset, ConcatDataset) or _owner_of_class(type(part)) == "library"


def _is_code(value: Any) -> bool:
    """Not by `isinstance`, which would wake every lazy proxy."""
    return issubclass(type(value), (ModuleType, type, FunctionType, BuiltinFunctionType))


def _named(frames: Iterable[FrameType], reach: Reach) -> Iterator[tuple[str, Any]]:
    """Variables, and the attributes, which begin with a dot, of their values and of all the
    instances of the job's own classes."""
    variables = [
        item for frame in frames for item in (frame.f_globals | dict(frame.f_locals)).items()
    ]
    yield from variables
    objects = gc.get_objects()
    own = {kind for kind in set(map(type, objects)) if _owner_of_class(kind) == "user"}
    for holder in [*(value for _, value in variables), *(x for x in objects if type(x) in own)]:
        if type(holder).__dictoffset__ and not (_is_code(holder) or holder in reach):
            yield from ((f".{name}", value) for name, value in vars(holder).items())


def _holds_part(value: Any, reach: Reach) -> bool:
    entries: Iterable[Any] = ()
    if type(value) in (list, tuple, dict) and not is_bulky(value):
        entries = value.values() if type(value) is dict else value
    return any((x in reach or id(x) in reach.large) and not _is_code(x) for x in [value, *entries])


def aliases_of(loader: Any, frames: Iterable[FrameType]) -> dict[str, Any]:
    """Of the dataset and all it holds. The job's own code may read anything, so where that makes
    the batches, these are only the names of the dataset itself."""
    parts = list(_parts_of(loader.dataset))
    reach = None
    if all(map(_is_of_a_library, parts)):
        reach = Reach({"dataset": loader.dataset, "collate_fn": loader.collate_fn}, is_bulky)
    has_all = reach is not None and not reach.has_own_code
    if reach is None or not has_all:
        reach = Reach({str(id(part)): part for part in parts}, is_large=lambda _: True)
    names = {name for name, value in _named(frames, reach) if _holds_part(value, reach)}
    return {"aliases": sorted({".dataset", *names}), "has_all_aliases": has_all}
