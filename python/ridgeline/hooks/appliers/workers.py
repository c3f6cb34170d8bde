"""Gives loaders workers. Each is changed as it starts to iterate, whichever library built it."""

from __future__ import annotations

import functools
import random
import sys
import weakref
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset
from torch.utils.data._utils.fetch import _MapDatasetFetcher

from ..core import state
from ..core.patches import APPLIES, Function, overriding
from ..loading.dataset_state import CannotRunAhead, DatasetState
from ..loading.forecast import stock_parts
from ..loading.run_ahead import RunAhead
from ..loading.worker import Worker
from . import _ledger as ledger
from . import _progress
from ._applier import ProcessApplier
from ._table import LIMITS


class _Feed:
    """One loader that has no workers of its own. Only its latest pass gets ours."""

    def __init__(self, loader: Any, count: int, lines: str) -> None:
        subject = weakref.ref(loader)
        self.ahead: RunAhead | None = RunAhead(
            count,
            on_served=lambda: ledger.applied(Workers.FIX, lines, subject()),
            tell=functools.partial(ledger.fell_back, Workers.FIX),
        )
        self.latest_pass: object = None

    def stop(self) -> None:
        if self.ahead:
            self.ahead.stop()
        self.ahead = None


class _Pass:
    """Takes the places of the sampler and the fetcher in PyTorch's single-process iterator."""

    def __init__(self, loader: Any, iterator: Any, feed: _Feed) -> None:
        self._loader, self._feed = loader, feed
        self._fetcher, self._indices = iterator._dataset_fetcher, iterator._sampler_iter
        self._mark: object = None

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        if self._mark is None and self._feed.ahead:
            self._mark = self._feed.latest_pass = object()
            sampler = self._loader._index_sampler
            batch_size = getattr(sampler, "batch_size", None) or 1
            try:
                self._feed.ahead.begin_pass(self._fetcher, sampler, batch_size)
            except Exception as error:
                self._fall_back(error)
        return next(self._indices)

    def fetch(self, indices: Any) -> Any:
        _progress.note_turn(self._loader)
        if self._feed.ahead is None or self._feed.latest_pass is not self._mark:
            return self._fetcher.fetch(indices)
        is_making, made = False, []

        def make() -> Any:
            nonlocal is_making
            is_making = True
            made.append(self._fetcher.fetch(indices))
            is_making = False
            return made[0]

        try:
            return self._feed.ahead.fetch(self._fetcher, indices, make)
        except Exception as error:
            if is_making:
                raise  # the dataset's own error
            self._fall_back(error)
        return made[0] if made else make()

    def _fall_back(self, error: Exception) -> None:
        self._feed.stop()
        ledger.failed(Workers.FIX, ledger.first_line(error), self._loader)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._fetcher, name)


def _require_free_count(loader: Any) -> None:
    """A loader's own workers each have a copy of the dataset, and run ahead of the job. More of
    them give the same only if no batch depends on another, or on which worker makes it."""
    if not stock_parts(loader._index_sampler):
        raise CannotRunAhead("more workers would run further ahead of the job's own sampler")
    fetcher = _MapDatasetFetcher(loader.dataset, loader._auto_collation, loader.collate_fn, False)
    dataset = DatasetState(fetcher)
    if "get_worker_info" in dataset.reach.names:
        raise CannotRunAhead("the dataset asks which worker it is in")
    generators: Any = (random.Random, torch.Generator)
    if numpy := sys.modules.get("numpy.random"):
        generators += (numpy.RandomState, numpy.BitGenerator)
    if own := [cell.name for cell in dataset.reach.cells if isinstance(cell.holder, generators)]:
        raise CannotRunAhead(f"each further worker would repeat the draws of {own[0]}")
    worker = Worker(fetcher, dataset)
    try:
        indices = list(range(min(2, len(loader.dataset))))
        worker.ask(indices if loader._auto_collation else 0, {})
        worker.take()
    finally:
        worker.stop()


class Workers(ProcessApplier):
    FIX = "workers"

    def install(self, amount: int) -> None:
        self._count = amount or LIMITS["kUsualWorkers"]
        self._lines = f"DataLoader(..., num_workers={self._count}, persistent_workers=True)"
        self._feeds: weakref.WeakKeyDictionary[Any, _Feed] = weakref.WeakKeyDictionary()
        self.patches.add(DataLoader, "_get_iterator", self._with_workers, APPLIES)

    def undo(self) -> None:
        super().undo()
        for feed in self._feeds.values():
            feed.stop()

    def _with_workers(self, plain: Function) -> Function:
        def get_iterator(loader: Any) -> Any:
            if state.is_dry_run() or torch.utils.data.get_worker_info():
                return plain(loader)
            if isinstance(loader.dataset, IterableDataset):
                ledger.declined(self.FIX, "each worker would repeat an IterableDataset's items")
            elif loader.num_workers >= self._count:
                ledger.declined(self.FIX, f"the loader has {loader.num_workers} already")
            elif loader.num_workers > 0 or state.is_simulated:
                return self._with_more_of_its_own(plain, loader)
            else:
                return self._with_ours(plain(loader), loader)
            return plain(loader)

        return get_iterator

    def _with_ours(self, iterator: Any, loader: Any) -> Any:
        if loader not in self._feeds:
            self._feeds[loader] = _Feed(loader, self._count, self._lines)
        if ahead := self._feeds[loader].ahead:
            iterator._sampler_iter = iterator._dataset_fetcher = _Pass(
                loader, iterator, self._feeds[loader]
            )
            iterator._workers = [ahead] * self._count  # for the recorder, which counts them
            # Readers of traces know a wait for workers by this name.
            iterator._profile_name = iterator._profile_name.replace(
                "SingleProcess", "MultiProcessing"
            )
        return iterator

    def _with_more_of_its_own(self, plain: Function, loader: Any) -> Any:
        try:
            if not state.is_simulated:
                _require_free_count(loader)
        except Exception as reason:
            ledger.fell_back(self.FIX, ledger.first_line(reason))
            return plain(loader)
        ledger.applied(self.FIX, f"DataLoader(..., num_workers={self._count})", loader)
        settings = {"num_workers": self._count, "prefetch_factor": loader.prefetch_factor or 2}
        with overriding([(vars(loader), name, value) for name, value in settings.items()]):
            return plain(loader)


APPLIER = Workers
