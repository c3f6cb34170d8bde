"""Gathers each batch of an array dataset at once, and transforms it on the GPU.

The loader's own sampler still chooses the items, and their rows are read when the loader itself
would read them. The script is handed tensors on the host, as it is alone.
"""

from __future__ import annotations

import contextlib
import copy
import itertools
import time
import weakref
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch.utils.data import DataLoader, Subset, default_collate
from torch.utils.data._utils.fetch import _MapDatasetFetcher
from torch.utils.data._utils.pin_memory import pin_memory
from torch.utils.data.dataloader import _BaseDataLoaderIter

from ..audit import generators
from ..audit.compare import differences, leaves_of
from ..audit.schedule import Schedule
from ..core import state
from ..core.datasets import ArrayDataset, array_dataset_of
from ..core.patches import APPLIES, Function
from ..loading.array_batches import ArrayBatches
from ..loading.deferred import Deferred
from ..loading.race import Race
from ..loading.uploads import uploader
from . import _ledger as ledger
from . import _progress
from ._applier import Declined, ProcessApplier

AUDITED_ITEMS = 8
TOLERANCE = 1e-5
RESAMPLED_TOLERANCE = 0.03  # PIL and PyTorch may round a pixel to neighbouring levels
MAX_COPIED_BYTES = 2**30

_LINES = """\
data = torch.as_tensor(dataset.data).cuda()  # once
batch = transform(data[indices])  # each step, on the whole batch"""


class _Source(NamedTuple):
    """What `array_dataset_of` needs of a loader."""

    dataset: Any
    collate_fn: Any
    batch_sampler: Any


def _as_workers_see(loader: Any, found: ArrayDataset) -> Any:
    """A loader's own workers keep the dataset as it was when they started."""
    arrays = [*vars(found.dataset).values(), *getattr(found.dataset, "tensors", ())]
    if loader.worker_init_fn is not None:
        raise Declined("the loader's worker_init_fn would not run")
    if any(x.is_shared() if torch.is_tensor(x) else hasattr(x, "_mmap") for x in arrays):
        raise Declined("the loader's workers share the dataset's memory")
    if sum(getattr(x, "nbytes", 0) for x in arrays) > MAX_COPIED_BYTES:
        raise Declined("the loader has workers, and its dataset is too large to copy as they do")
    dataset = copy.copy(found.dataset)
    for name, value in vars(dataset).items():
        vars(dataset)[name] = list(value) if type(value) is list else copy.deepcopy(value)
    for indices in reversed(found.subsets):
        dataset = Subset(dataset, copy.copy(indices))
    return dataset


class _Feed:
    """One loader's batches, from pass to pass."""

    def __init__(self) -> None:
        self.is_in_force = True
        self.workers_dataset: Any = None
        self.race = Race()
        self._batches = ArrayBatches(self.race.working)
        self._schedule = Schedule()
        self._audited_form: Any = None

    def make(self, source: _Source, indices: list[int], generator: Any) -> list[Any]:
        """Raises `Declined` with the evidence against it."""
        if (found := array_dataset_of(source)) is None:
            raise Declined("the dataset is no longer an array with transforms that are known")
        if state.batch_seeding is None:
            with self.race.working():
                batch = self._batches.make(found, indices, generator)
        else:  # as the untouched job draws, so that a trial can compare the very same batches
            with state.batch_seeding(indices):
                batch = self._batches.make(found, indices, None, one_by_one=True)
        if self._batches.form != self._audited_form:
            self._schedule.hurry()
        if not state.is_simulated and self._schedule.is_due():
            with self._schedule.auditing():
                self._audit(source, found, indices)
            self._audited_form = self._batches.form
        return batch

    def _audit(self, source: _Source, found: ArrayDataset, indices: list[int]) -> None:
        scale, indices = max(1, len(indices) / AUDITED_ITEMS), indices[:AUDITED_ITEMS]
        with generators.rewinding(generators.on_host()):
            start_s = time.perf_counter()
            expected = default_collate([source.dataset[index] for index in indices])
            self.race.note_plain_batch(scale * (time.perf_counter() - start_s))
        with generators.rewinding(generators.on_host()):
            batch = self._batches.make(found, indices, None, one_by_one=True)
        if isinstance(batch[0], Deferred):
            batch[0] = batch[0].to(next(iter(state.gpus()), "cpu")).cpu()
        resamples = any(type(step).__name__ in ("Resize", "Grayscale") for step in found.transforms)
        apart = differences(leaves_of(expected, "the batch"), leaves_of(batch, "the batch"))
        images, *others = apart
        wrong = [difference for difference in others if difference.share > 0]
        if images.share > (RESAMPLED_TOLERANCE if resamples else TOLERANCE):
            wrong.append(images)
        if wrong:
            raise Declined(max(wrong).describe())


class _ArrayIter(_BaseDataLoaderIter):
    def __init__(self, loader: Any, feed: _Feed, fix: GpuData) -> None:
        super().__init__(loader)
        self._loader, self._feed, self._fix = loader, feed, fix
        dataset = feed.workers_dataset if loader.num_workers else loader.dataset
        self._source = _Source(dataset, loader.collate_fn, loader.batch_sampler)
        # Workers draw from generators of their own, and are given their indices early.
        self._generator = (
            torch.Generator().manual_seed(self._base_seed) if self._num_workers else None
        )
        early = self._num_workers * (loader.prefetch_factor or 0)
        self._chosen = deque(itertools.islice(self._sampler_iter, early))
        self._from_workers: Iterator[Any] | None = None

    def _next_data(self) -> Any:
        if self._num_workers and not self._feed.is_in_force:
            self._from_workers = self._from_workers or self._hand_back()
            return next(self._from_workers)
        with contextlib.suppress(StopIteration):
            self._chosen.append(self._next_index())
        if not self._chosen:
            raise StopIteration
        _progress.note_turn(self._loader)
        batch = self._batch_of(self._chosen.popleft())
        if not self._pin_memory:
            return batch
        if not isinstance(batch, list):
            return pin_memory(batch)
        return [part if isinstance(part, Deferred) else pin_memory(part) for part in batch]

    def _batch_of(self, indices: Any) -> Any:
        # A pause cannot show the job as it is with workers, so `Race` judges those loaders.
        if self._feed.is_in_force and (self._num_workers or not self._fix.is_paused):
            try:
                batch = self._feed.make(self._source, list(map(int, indices)), self._generator)
            except Exception as error:
                self._feed.is_in_force = False
                ledger.failed(GpuData.FIX, ledger.first_line(error), self._loader)
            else:
                self._note_use()
                return batch
        dataset, collate, _ = self._source
        return _MapDatasetFetcher(dataset, True, collate, False).fetch(indices)

    def _note_use(self) -> None:
        race = self._feed.race
        if not self._num_workers or not race.batches:
            ledger.applied(GpuData.FIX, _LINES, self._loader)
        if self._num_workers and race.is_lost(self._num_workers) and not self._fix.is_asked_for:
            self._feed.is_in_force = False
            ledger.withdrawn(GpuData.FIX, "the loader's own workers are as fast", self._loader)

    def _hand_back(self) -> Iterator[Any]:
        """Workers like the loader's own make the rest of the pass."""
        loader = self._loader
        return DataLoader(
            self._source.dataset,
            batch_sampler=itertools.chain(self._chosen, self._sampler_iter),
            num_workers=loader.num_workers,
            collate_fn=loader.collate_fn,
            pin_memory=loader.pin_memory,
            multiprocessing_context=loader.multiprocessing_context,
            generator=self._generator,
            prefetch_factor=loader.prefetch_factor,
        )._get_iterator()


class GpuData(ProcessApplier):
    FIX = "gpu-data"

    def install(self, amount: int) -> None:
        ledger.declined(
            self.FIX, "no dataset is an array in memory, with transforms that are known"
        )
        self._feeds: weakref.WeakKeyDictionary[Any, _Feed] = weakref.WeakKeyDictionary()
        self.patches.add(DataLoader, "__iter__", self._from_arrays, APPLIES)

    def undo(self) -> None:
        super().undo()
        uploader.leave(self.FIX)
        for feed in self._feeds.values():
            feed.is_in_force = False

    def _pause_work(self, is_paused: bool) -> None:
        """Each batch asks whether the fix is paused."""

    def _from_arrays(self, plain: Function) -> Function:
        def iterate(loader: Any) -> Any:
            found = array_dataset_of(loader)
            if found is None or not (feed := self._feeds.setdefault(loader, _Feed())).is_in_force:
                return plain(loader)
            try:
                if loader.num_workers and not (loader.persistent_workers and feed.workers_dataset):
                    feed.workers_dataset = _as_workers_see(loader, found)
            except Declined as reason:
                ledger.declined(self.FIX, str(reason))
                return plain(loader)
            uploader.join(self.FIX)
            return _ArrayIter(loader, feed, self)

        return iterate


APPLIER = GpuData
