"""Makes a loader's batch at once. Each maker raises whatever keeps it from doing so."""

from __future__ import annotations

import contextlib
import operator
import types
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import IterableDataset, Subset, default_collate

from ..core import state
from ..loading.deferred import Deferred
from . import graphs, transforms
from .dice import Dice, LoadedDice, OwnDice
from .recipe import Recipe
from .sandbox import Sandbox
from .values import NUMBERS, Each, Numbers, Unbatchable

Working = Callable[[], contextlib.AbstractContextManager[None]]


class Made(NamedTuple):
    batch: Any
    form: Hashable  # an audit holds for as long as this stays the same
    has_images: bool = False
    rounds: bool = False  # a pixel may be at the level beside PIL's


class Source(NamedTuple):
    dataset: Any
    collate_fn: Any
    copies: Mapping[int, Any]  # that stand in for the dataset's containers, by the ids of those


class Maker:
    """For one loader."""

    def __init__(self, working: Working = contextlib.nullcontext) -> None:
        """`working` is entered for the work that is left until the script uses a batch."""
        self._working = working
        self._graphs = graphs.GraphBatches()

    def make(self, source: Source, indices: Sequence[Any], generator: Any) -> Made:
        return self._make(source, indices, Dice(len(indices), generator))

    def make_as_items(self, source: Source, indices: Sequence[Any]) -> Made:
        """With the very random numbers that the dataset itself would draw."""
        items = [OwnDice() for _ in indices]
        for index, dice in zip(indices, items):
            self._make(source, [index], dice)
        return self._make(source, indices, LoadedDice(items))

    def _make(self, source: Source, indices: Sequence[Any], dice: Dice) -> Made:
        dataset, places = source.dataset, list(map(operator.index, indices))
        while type(dataset) is Subset:
            chosen = source.copies.get(id(dataset.indices), dataset.indices)
            dataset, places = dataset.dataset, [operator.index(chosen[place]) for place in places]
        if graphs.is_collater(source.collate_fn) and not source.copies:
            return Made(self._graphs.make(dataset, source.collate_fn, places), id(dataset))
        if source.collate_fn is not default_collate:
            raise Unbatchable("the loader has a collate function of its own")
        if hasattr(type(dataset), "__getitems__"):
            raise Unbatchable("it makes whole batches already")
        sandbox = Sandbox(dice, source.copies)
        item = sandbox.view(dataset)[Numbers(np.array(places, np.int64))]
        parts: list[Any] = []
        batch = self._collated(item, len(places), parts)
        return Made(
            batch,
            form=(*sandbox.path, *(part.dtype for part in parts)),
            has_images=any(type(part) is Recipe for part in parts),
            rounds=not transforms.ROUNDING.isdisjoint(sandbox.path),
        )

    def _collated(self, item: Any, count: int, parts: list[Any]) -> Any:
        if type(item) in (tuple, list):
            return [self._collated(part, count, parts) for part in item]
        if type(item) in (dict, types.MappingProxyType):
            return {key: self._collated(part, count, parts) for key, part in item.items()}
        if type(item) in NUMBERS:
            return default_collate([item] * count)
        if not isinstance(item, Each):
            raise Unbatchable("every item holds one and the same object")
        parts.append(part := item.collated())
        if type(part) is not Recipe:
            return part.clone()  # two parts may be views of the same rows
        if state.is_simulated or not part.source.is_cpu or not torch.cuda.is_available():
            return part.compute()

        def compute(device: torch.device) -> torch.Tensor:
            with self._working():
                return part.compute(device)

        return Deferred.of((count, *part.shape), part.dtype, compute)


def check(loader: Any) -> None:
    """Raises unless the loader's first items can be made at once. It draws nothing of the job's."""
    if loader.batch_sampler is None or isinstance(loader.dataset, IterableDataset):
        raise Unbatchable("the loader does not gather its batches by index")
    if loader.num_workers and graphs.is_collater(loader.collate_fn):
        raise Unbatchable("the loader of graphs has workers")
    source = Source(loader.dataset, loader.collate_fn, {})
    Maker().make(source, range(min(2, len(loader.dataset))), torch.Generator())
