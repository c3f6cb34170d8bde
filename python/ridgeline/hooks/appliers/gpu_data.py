"""Makes each batch of a dataset in memory at once, and transforms its images on the GPU.

The loader's own sampler still chooses the items, and their rows are read when the loader itself
would read them. The script is handed tensors on the host, as it is alone.
"""

from __future__ import annotations

import contextlib
import itertools
import weakref
from collections import deque
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils.data import DataLoader
from torch.utils.data._utils.pin_memory import pin_memory
from torch.utils.data.dataloader import _BaseDataLoaderIter, _MultiProcessingDataLoaderIter

from ..batching.feed import Feed
from ..batching.values import Unbatchable
from ..core import state
from ..core.cores import own_cores
from ..core.patches import APPLIES, Function
from ..core.tensors import map_leaves
from ..loading.deferred import Deferred
from ..loading.uploads import uploader
from . import _ledger as ledger
from . import _progress
from ._applier import ProcessApplier

MAX_REFUSALS = 3  # in a row, as one batch may have a short window or an odd row

_LINES = """\
data = torch.as_tensor(dataset.data).cuda()  # once
batch = transform(data[indices])  # each step, on the whole batch"""


class _Loader:
    """How the fix stands with one loader."""

    def __init__(self) -> None:
        self.feed = Feed()
        self.is_in_force = True
        self.takes_next_pass = True
        self.refusals = 0


class _BatchIter(_BaseDataLoaderIter):
    def __init__(self, loader: Any, standing: _Loader, fix: GpuData) -> None:
        self._pass = standing.feed.begin_pass(loader)  # first, since the rest draws a seed
        super().__init__(loader)
        self._loader, self._standing, self._fix = loader, standing, fix
        # Workers draw from generators of their own, and are given their indices early.
        self._generator = (
            torch.Generator().manual_seed(self._base_seed) if self._num_workers else None
        )
        early = self._num_workers * (loader.prefetch_factor or 0)
        self._chosen = deque(itertools.islice(self._sampler_iter, early))
        self._from_workers: Any = None

    @property
    def is_batched(self) -> bool:
        """For the recording, whose report should not advise the fix again."""
        return self._standing.is_in_force

    def _next_data(self) -> Any:
        if self._num_workers and not self._standing.is_in_force:
            if self._from_workers is None:
                self._from_workers = self._hand_back()
            return self._from_workers._next_data()  # or whoever counts batches would count two
        with contextlib.suppress(StopIteration):
            self._chosen.append(self._next_index())
        if not self._chosen:
            raise StopIteration
        _progress.note_turn(self._loader)
        batch = self._batch_of(self._chosen.popleft())
        if not self._pin_memory:
            return batch
        return map_leaves(lambda part: part if type(part) is Deferred else pin_memory(part), batch)

    def _batch_of(self, indices: Any) -> Any:
        standing = self._standing
        # A pause cannot show the job as it is with workers, so a race judges those loaders.
        if standing.is_in_force and (self._num_workers or not self._fix.is_paused):
            try:
                batch = standing.feed.make(self._pass, indices, self._generator)
            except Unbatchable as reason:
                self._note_refusal(reason)
            except Exception as error:
                standing.is_in_force = False
                ledger.failed(GpuData.FIX, ledger.first_line(error), self._loader)
            else:
                self._note_use()
                return batch
        with self._pass.as_loader_sees():
            return self._pass.fetcher.fetch(indices)

    def _note_refusal(self, reason: Unbatchable) -> None:
        self._standing.refusals += 1
        if self._standing.refusals == MAX_REFUSALS:
            self._standing.is_in_force = False
            ledger.fell_back(GpuData.FIX, _item_by_item(reason))

    def _note_use(self) -> None:
        standing, feed, own_workers = self._standing, self._standing.feed, self._num_workers
        standing.refusals = 0
        if not own_workers or not feed.race.batches:
            ledger.applied(GpuData.FIX, _LINES, self._loader)
        rivals = own_workers or feed.has_images * self._fix.spare_cores
        if rivals and feed.race.is_lost(rivals) and not self._fix.is_asked_for:
            standing.takes_next_pass = False
            if own_workers:
                standing.is_in_force = False
                ledger.withdrawn(GpuData.FIX, "the loader's own workers are faster", self._loader)

    def _hand_back(self) -> Iterator[Any]:
        """Workers like the loader's own make the rest of the pass."""
        loader = self._loader
        rest = DataLoader(
            self._pass.fetcher.dataset,
            batch_sampler=itertools.chain(self._chosen, self._sampler_iter),
            num_workers=loader.num_workers,
            collate_fn=loader.collate_fn,
            pin_memory=loader.pin_memory,
            multiprocessing_context=loader.multiprocessing_context,
            generator=self._generator,
            prefetch_factor=loader.prefetch_factor,
        )
        with self._pass.as_loader_sees():
            return _MultiProcessingDataLoaderIter(rest)


def _item_by_item(reason: Unbatchable) -> str:
    return f"a dataset must be read item by item, since {reason}"


class GpuData(ProcessApplier):
    FIX = "gpu-data"

    def install(self, amount: int) -> None:
        ledger.declined(self.FIX, "the job has no DataLoader")
        self.spare_cores = own_cores() - 1
        self._loaders: weakref.WeakKeyDictionary[Any, _Loader] = weakref.WeakKeyDictionary()
        self.patches.add(DataLoader, "__iter__", self._in_whole_batches, APPLIES)

    def undo(self) -> None:
        super().undo()
        uploader.leave(self.FIX)
        for standing in self._loaders.values():
            standing.is_in_force = False

    def _pause_work(self, is_paused: bool) -> None:
        """Each batch asks whether the fix is paused."""

    def _in_whole_batches(self, plain: Function) -> Function:
        def iterate(loader: Any) -> Any:
            if state.is_dry_run() or torch.utils.data.get_worker_info():
                return plain(loader)
            if loader not in self._loaders:
                self._loaders[loader] = _Loader()
            standing = self._loaders[loader]
            # Workers that have begun to persist keep their own view of the dataset.
            if standing.is_in_force and standing.takes_next_pass and loader._iterator is None:
                try:
                    iterator = _BatchIter(loader, standing, self)
                except Unbatchable as reason:
                    ledger.declined(self.FIX, _item_by_item(reason))
                else:
                    uploader.join(self.FIX)
                    return iterator
            return plain(loader)

        return iterate


APPLIER = GpuData
