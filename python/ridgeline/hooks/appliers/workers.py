"""Gives loaders workers. Each is changed as it starts to iterate, whichever library built it."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset

from ..core import state
from ..core.cores import own_cores
from ..core.patches import APPLIES, Function, overriding
from ..loading.own_workers import OwnWorkers, probe
from ..loading.run_ahead import RunAhead
from . import _ledger as ledger
from . import _progress
from ._applier import Declined, ProcessApplier
from ._table import LIMITS

MAX_WORKERS = 16


class _Feed:
    """One loader that has no workers of its own. Only its latest pass gets ours."""

    def __init__(self, loader: Any, counts: range, lines: str) -> None:
        subject = weakref.ref(loader)
        self.ahead: RunAhead | None = RunAhead(
            counts,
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

    def __init__(self, loader: Any, iterator: Any, feed: _Feed, fix: Workers) -> None:
        self._loader, self._feed, self._fix = loader, feed, fix
        self._iterator, self._plain_name = weakref.ref(iterator), iterator._profile_name
        self._show_workers()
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
        self._show_workers()
        if self._fix.is_paused:
            self._feed.ahead.skip()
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

    def _show_workers(self) -> None:
        """The recorder counts them, and readers of traces know a wait for them by its name."""
        iterator: Any = self._iterator()
        count = self._fix.count
        if not self._fix.is_asked_for:
            count = (
                len(self._feed.ahead.workers) if self._feed.ahead and not self._fix.is_paused else 0
            )
        iterator._workers = [self._feed] * count
        kind = "MultiProcessing" if count else "SingleProcess"
        iterator._profile_name = self._plain_name.replace("SingleProcess", kind)

    def _fall_back(self, error: Exception) -> None:
        self._feed.stop()
        ledger.failed(Workers.FIX, ledger.first_line(error), self._loader)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._fetcher, name)


class Workers(ProcessApplier):
    FIX = "workers"

    def __init__(self) -> None:
        super().__init__()
        self._feeds: weakref.WeakKeyDictionary[Any, _Feed] = weakref.WeakKeyDictionary()

    def install(self, amount: int) -> None:
        self.count = amount or self._usual_count()
        self._is_wanted = self.is_asked_for
        self._crews: weakref.WeakKeyDictionary[Any, OwnWorkers] = weakref.WeakKeyDictionary()
        self._lines = f"DataLoader(..., num_workers={self.count}, persistent_workers=True)"
        self.patches.add(DataLoader, "_get_iterator", self._with_workers, APPLIES)

    def undo(self) -> None:
        super().undo()
        for feed in self._feeds.values():
            feed.stop()

    def _usual_count(self) -> int:
        if self.is_asked_for:
            return LIMITS["kUsualWorkers"]
        if own_cores() == 1:
            raise Declined("the process has only one core")
        return min(MAX_WORKERS, own_cores() - 1)

    def _pause_work(self, is_paused: bool) -> None:
        self._is_wanted |= not is_paused

    def _with_workers(self, plain: Function) -> Function:
        def get_iterator(loader: Any) -> Any:
            if state.is_dry_run() or torch.utils.data.get_worker_info():
                return plain(loader)
            if isinstance(loader.dataset, IterableDataset):
                ledger.declined(self.FIX, "each worker would repeat an IterableDataset's items")
            elif loader.num_workers >= self.count:
                ledger.declined(self.FIX, f"the loader has {loader.num_workers} already")
            elif loader.num_workers > 0 or state.is_simulated:
                return self._with_more_of_its_own(plain, loader)
            else:
                return self._with_ours(plain(loader), loader)
            return plain(loader)

        return get_iterator

    def _with_ours(self, iterator: Any, loader: Any) -> Any:
        if loader not in self._feeds:
            counts = range(self.count if self.is_asked_for else 1, self.count + 1)
            self._feeds[loader] = _Feed(loader, counts, self._lines)
        elif not self._is_wanted:  # readying a pass takes time, and the first showed no need
            return iterator
        if (feed := self._feeds[loader]).ahead:
            iterator._sampler_iter = iterator._dataset_fetcher = _Pass(loader, iterator, feed, self)
        return iterator

    def _with_more_of_its_own(self, plain: Function, loader: Any) -> Any:
        count = self.count
        try:
            if self.is_asked_for and not state.is_simulated:
                probe(loader)
            elif not self.is_asked_for:
                count = self._crews.setdefault(loader, OwnWorkers()).count_for_pass(loader, count)
        except Exception as reason:
            ledger.fell_back(self.FIX, ledger.first_line(reason))
            return plain(loader)
        if count > loader.num_workers:
            ledger.applied(self.FIX, f"DataLoader(..., num_workers={count})", loader)
        settings = {"num_workers": count, "prefetch_factor": loader.prefetch_factor or 2}
        with overriding([(vars(loader), name, value) for name, value in settings.items()]):
            return plain(loader)


APPLIER = Workers
