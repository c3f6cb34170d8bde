"""Follows a job's DataLoaders: their epochs, and what a batch costs a worker."""

from __future__ import annotations

import contextlib
import json
import os
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch.utils.data import DataLoader, get_worker_info
from torch.utils.data._utils import fetch
from torch.utils.data.dataloader import _BaseDataLoaderIter

from ..core.patches import Function, Patches
from ..core.spool import save
from .stack_table import StackTable
from .stacks import Stack, StackSampler

SAVE_EVERY_S = 0.5
MAX_SAMPLED_S = 5


class _Worker:
    """In a loader's first worker: times and samples its batches, for the parent to read."""

    def __init__(self, stem: str) -> None:
        self._stem = stem
        self._seconds: dict[Stack, float] = defaultdict(float)
        self._batches_s: list[float] = []
        self._is_fetching = False
        self._saved_s = time.perf_counter()
        self._sampler: StackSampler | None = StackSampler(self._note)

    def _note(self, stack: Stack, seconds: float) -> None:
        if self._is_fetching:
            self._seconds[stack] += seconds

    def fetch(self, plain: Function, *args: Any) -> Any:
        if self._sampler is None:
            return plain(*args)
        start_s, self._is_fetching = time.perf_counter(), True
        batch = plain(*args)
        now_s, self._is_fetching = time.perf_counter(), False
        self._batches_s.append(now_s - start_s)
        if now_s > self._saved_s + SAVE_EVERY_S:
            self._saved_s = now_s
            with contextlib.suppress(OSError):  # the recording may be over
                self._save()
            if sum(self._batches_s) > MAX_SAMPLED_S:
                self._sampler.stop()
                self._sampler = None
        return batch

    def _save(self) -> None:
        table = StackTable()
        for stack, seconds in dict(self._seconds).items():
            table.add(stack, seconds, "input", below="_worker_loop")
        steady_s = self._batches_s[1:] or self._batches_s
        batch_ms = 1e3 * sum(steady_s) / len(steady_s)
        save("worker", {"batch_ms": batch_ms, **table.as_json()}, self._stem)


@dataclass
class Loader:
    """One that the job has iterated over. Those that it makes anew for each epoch count as one."""

    stem: str  # of its first worker's notes
    length: int  # 0 if it has none
    workers: int
    is_array: bool  # so that it could be kept on the GPU
    batches: int = 0
    starts: int = 0
    is_iterable: bool = False
    is_batched: bool = False  # by gpu-data
    dataset_type: type | None = None

    def worker_notes(self) -> dict[str, Any]:
        with contextlib.suppress(FileNotFoundError), open(f"{self.stem}.worker") as file:
            return json.load(file)
        return {}


class Loaders:
    def __init__(self, stem: str, can_batch: Callable[[Any], bool] = lambda _: False) -> None:
        self._stem, self._can_batch = stem, can_batch
        self._process = os.getpid()
        self._known: dict[Any, Loader] = {}
        self._latest: Loader | None = None  # a forked worker finds its own loader here
        self._worker: _Worker | None = None
        self.main: Loader | None = None  # the one that feeds the steps
        self.is_starting = False  # until the first batch of an epoch has come
        self.input_s = 0.0  # in which the job has waited for batches
        self._last_drawn: Loader | None = None

    def watch(self, patches: Patches) -> None:
        patches.add(DataLoader, "__iter__", self._starting)
        patches.add(_BaseDataLoaderIter, "__next__", self._drawing)
        for fetcher in (fetch._MapDatasetFetcher, fetch._IterableDatasetFetcher):
            patches.add(fetcher, "fetch", self._fetching)

    def step(self) -> None:
        self.main = self.main or self._last_drawn

    def _starting(self, plain: Function) -> Function:
        def iterate(loader: Any) -> Any:
            if os.getpid() != self._process:
                return plain(loader)
            is_sized = hasattr(loader._index_sampler, "__len__") and loader._dataset_kind == 0
            length = 0
            with contextlib.suppress(TypeError):  # a sampler's length may rest on one with none
                length = len(loader) if is_sized else 0
            if (key := (type(loader.dataset), length)) not in self._known:
                stem = f"{self._stem}-loader{len(self._known)}"
                self._known[key] = Loader(stem, length, loader.num_workers, self._can_batch(loader))
            known = self._latest = self._known[key]
            known.starts += 1
            known.dataset_type = type(loader.dataset)
            self.is_starting = loader.num_workers > 0
            iterator = plain(loader)
            known.workers = len(getattr(iterator, "_workers", ()))  # a fix may have changed them
            known.is_iterable = loader._dataset_kind != 0
            if isinstance(iterator, _BaseDataLoaderIter):
                iterator._followed = known
            return iterator

        return iterate

    def _drawing(self, plain: Function) -> Function:
        def next_batch(iterator: Any) -> Any:
            start_s = time.perf_counter()
            try:
                batch = plain(iterator)
            finally:
                self.input_s += time.perf_counter() - start_s
                self.is_starting = False
            if known := getattr(iterator, "_followed", None):
                known.batches += 1
                known.workers = len(getattr(iterator, "_workers", ()))
                known.is_batched = getattr(iterator, "is_batched", False)
                self._last_drawn = known
            return batch

        return next_batch

    def _fetching(self, plain: Function) -> Function:
        def fetch_batch(*args: Any) -> Any:
            worker = get_worker_info()
            if worker is None or worker.id != 0 or self._latest is None:
                return plain(*args)
            self._worker = self._worker or _Worker(self._latest.stem)
            return self._worker.fetch(plain, *args)

        return fetch_batch
