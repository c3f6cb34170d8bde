"""The names by which a job could change what its loader gives."""

from __future__ import annotations

import types
from collections.abc import Iterator
from typing import Any

from torch.utils.data import ConcatDataset, Subset

from ..audit.reach import Reach, is_bulky
from ..observe.frames import owner_of


def _parts_of(dataset: Any) -> Iterator[Any]:
    yield dataset
    if isinstance(dataset, Subset):
        yield from _parts_of(dataset.dataset)
    elif isinstance(dataset, ConcatDataset):
        for part in dataset.datasets:
            yield from _parts_of(part)


def _may_set(name: str, method: Any) -> bool:
    if not isinstance(method, types.FunctionType) or name.startswith("__"):
        return False
    return name.startswith("set_") or owner_of(method.__code__.co_filename) == "user"


def names_of(loader: Any) -> dict[str, list[str]]:
    reach = Reach({"dataset": loader.dataset, "collate_fn": loader.collate_fn}, is_bulky)
    parts = list(_parts_of(loader.dataset))
    fields = {name for part in parts for name in getattr(part, "__dict__", ())}
    bases = {base for part in parts for base in type(part).__mro__}
    return {
        "attributes": sorted(reach.names | fields),
        "variables": sorted(reach.own_names),
        "methods": sorted(
            name for base in bases for name, m in vars(base).items() if _may_set(name, m)
        ),
    }
