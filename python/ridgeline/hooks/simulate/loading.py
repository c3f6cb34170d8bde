"""Times the job's DataLoaders, which run for real, and can make one skip to what matters."""

from __future__ import annotations

import contextlib
import operator
import os
import statistics
from collections import Counter
from collections.abc import Callable
from typing import Any

from torch.utils.data import DataLoader, get_worker_info
from torch.utils.data._utils import fetch
from torch.utils.data.dataloader import _BaseDataLoaderIter

from ..core.patches import Function, lasting
from .clock import own_ns
from .device import device
from .log import log
from .longest import longest_batch
from .target import probe

_batches: Counter[tuple[str, int]] = Counter()  # drawn in the steps, by timings' file and workers


class Feed:
    """A DataLoader, or all that a script makes anew of one dataset."""

    def __init__(self, loader: Any) -> None:
        self.loader = loader
        self.drawn = 0  # in this epoch
        self.batches = 0
        self.longest_due = 0  # so many of its next batches are the longest
        self.last_batch: int | None = None  # at which its epochs are cut short
        self._longest: list[int] | None = None

    @property
    def batch_size(self) -> int | None:
        sampler = self.loader.batch_sampler
        return getattr(sampler, "batch_size", None) or self.loader.batch_size

    @property
    def length(self) -> int | None:
        try:
            return len(self.loader)
        except (TypeError, NotImplementedError):
            return None

    @property
    def samples(self) -> int:
        """In one rank's epoch, or 0 if that is not known. Its batches need not all be full."""
        if not (in_full_batches := (self.length or 0) * (self.batch_size or 0)):
            return 0
        return min(in_full_batches, operator.length_hint(self.loader.dataset, in_full_batches))

    def give_longest(self, batches: int) -> bool:
        """False if it has none."""
        # A dataset may be usable only in its workers, or only by its sampler's own keys.
        with device.off(), contextlib.suppress(Exception):
            self._longest = self._longest or longest_batch(self.loader)
        self.longest_due = batches if self._longest else 0
        return self._longest is not None

    def fetch_longest(self) -> Any:
        self.longest_due -= 1
        loader = self.loader
        fetcher = fetch._MapDatasetFetcher(loader.dataset, True, loader.collate_fn, False)
        return fetcher.fetch(self._longest)


_feeds: dict[tuple[int, Any], Feed] = {}
latest: Feed | None = None  # to have given a batch
on_start: Callable[[Feed], None] = lambda _: None  # noqa: E731
on_end: Callable[[Feed], None] = lambda _: None  # noqa: E731


def _starting(plain: Function) -> Function:
    def iterate(loader: Any) -> Any:
        if probe and loader.num_workers > 0:  # whose batches may be very large
            loader.num_workers, loader.prefetch_factor = min(loader.num_workers, 2), 1
        iterator = plain(loader)
        if isinstance(iterator, _BaseDataLoaderIter):
            feed = _feeds.setdefault((id(loader.dataset), loader.batch_size), Feed(loader))
            iterator._feed, feed.drawn = feed, 0
            on_start(feed)
        return iterator

    return iterate


def _steering(plain: Function) -> Function:
    def draw(iterator: Any) -> Any:
        global latest
        if (feed := getattr(iterator, "_feed", None)) is None:
            return plain(iterator)
        try:
            if feed.last_batch is not None and feed.drawn >= feed.last_batch:
                raise StopIteration
            batch = plain(iterator)
        except StopIteration:
            on_end(feed)
            raise
        latest = feed
        feed.drawn += 1
        feed.batches += 1
        return feed.fetch_longest() if feed.longest_due else batch

    return draw


def _timings_of(dataset: Any) -> str:
    return os.path.join(os.environ["RIDGELINE_SPOOL"], f"{type(dataset).__name__}.batches")


def _drawing(plain: Function) -> Function:
    def draw(iterator: Any) -> Any:
        workers, launches = iterator._num_workers, log.launches
        name = f"enumerate(DataLoader)#{type(iterator).__name__}.__next__"
        log.arrive()
        log.thread.annotations.append((name, "user_annotation", object()))
        log.arrive()
        log.leave()
        try:
            # Ops on the host are slower while the device watches, and most loaders need no GPU.
            with (
                device.off()
                if getattr(iterator, "_stays_on_host", False)
                else contextlib.nullcontext()
            ):
                batch = plain(iterator)
            iterator._stays_on_host = log.launches == launches
        finally:
            log.arrive(counts_pause=workers == 0)
            if workers:
                log.add("do", 1, "batch")
            log.thread.annotations.pop()
            log.leave()
        if workers and log.is_keeping:
            _batches[_timings_of(iterator._dataset), workers] += 1
        return batch

    return draw


def _fetching(plain: Function) -> Function:
    def fetch_batch(fetcher: Any, *args: Any) -> Any:
        if get_worker_info() is None:
            return plain(fetcher, *args)
        with device.off():
            start_ns = own_ns()
            batch = plain(fetcher, *args)
            spent_ns = own_ns() - start_ns
        with contextlib.suppress(OSError), open(_timings_of(fetcher.dataset), "a") as file:
            file.write(f"{spent_ns}\n")
        return batch

    return fetch_batch


def batch_period_ms(steps: int) -> float | None:
    """How often the workers could feed a step, if each had a core of its own."""
    for (path, workers), batches in _batches.most_common(1):
        with contextlib.suppress(OSError, ValueError), open(path) as file:
            return statistics.median(map(int, file)) / 1e6 * batches / steps / workers
    return None


def install() -> None:
    lasting.add(DataLoader, "__iter__", _starting)
    lasting.add(_BaseDataLoaderIter, "__next__", _steering)
    lasting.add(_BaseDataLoaderIter, "__next__", _drawing)
    for fetcher in (fetch._MapDatasetFetcher, fetch._IterableDatasetFetcher):
        lasting.add(fetcher, "fetch", _fetching)
    DataLoader.check_worker_number_rationality = lambda _: None
