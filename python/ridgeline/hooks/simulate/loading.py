"""Times the job's DataLoaders, which run for real, and can make one skip to what matters."""

from __future__ import annotations

import contextlib
import copy
import itertools
import operator
import os
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.utils.data import DataLoader, default_collate, default_convert, get_worker_info
from torch.utils.data._utils import fetch
from torch.utils.data.dataloader import _BaseDataLoaderIter

from ..core.patches import Function, lasting
from .bounds.reading import bounds_samples
from .bounds.stages import is_made_by_turn
from .clock import own_ns
from .device import device
from .log import log
from .longest import longest_batch
from .samples import holds_data, leaves_of, size_of
from .scan import Scan
from .storages import mapped, tensors_in
from .target import probe

_batches: Counter[tuple[str, int]] = Counter()  # drawn in the steps, by timings' file and workers


class Feed:
    """A DataLoader, or all that a script makes anew of one dataset."""

    def __init__(self, loader: Any) -> None:
        self.loader = loader
        self.drawn = 0  # in this epoch
        self.batches = 0
        self.given_samples = 0
        self.longest_due = 0  # so many of its next batches are the longest
        self.last_batch: int | None = None  # at which its epochs are cut short
        self.scan: Scan | None = None  # of its samples, or else of its batches
        self.input_sizes: dict[Any, set[int]] = defaultdict(set)  # by the lines that call a model
        self.holds_data = True  # and not only the indices or paths by which the loop fetches it
        self._first_sizes: list[int] = []  # of the tensors that hold its first batch's data
        self._longest: list[int] | None = None
        self._longest_batch: Any = None
        self._searches_batches = False
        self._is_used_up = False  # its epoch, by that search. The usual batch stands for the rest
        self._usual_batch: Any = None
        self._found_length: int | None = None

    @property
    def batch_size(self) -> int | None:
        sampler = self.loader.batch_sampler
        return getattr(sampler, "batch_size", None) or self.loader.batch_size

    @property
    def length(self) -> int | None:
        try:
            return len(self.loader)
        except (TypeError, NotImplementedError):
            return self._found_length

    @property
    def samples(self) -> int:
        """In one rank's epoch, or 0 if that is not known. Its batches need not all be full."""
        if not (in_full_batches := (self.length or 0) * (self.batch_size or 0)):
            return 0
        return min(in_full_batches, operator.length_hint(self.loader.dataset, in_full_batches))

    @property
    def varies(self) -> bool:
        """As far as it has been searched."""
        return self.scan is not None and self.scan.varies

    @property
    def inputs_vary(self) -> bool:
        return any(len(sizes) > 1 for sizes in self.input_sizes.values())

    @property
    def reaches_model(self) -> bool:
        """A model has been given one of its tensors whole, or several views of one."""
        given = (size for sizes in self.input_sizes.values() for size in sizes if size)
        pairs = itertools.product(given, self._first_sizes)
        return any(size == own or (self.holds_data and size % own == 0) for size, own in pairs)

    def give_longest(self, batches: int, most: float | None = None, *, vary: bool = False) -> bool:
        """False if it has none. The run takes `most` batches, which may be known to `vary`."""
        if self.scan is None and not self._has_searched_samples(vary=vary):
            known = [count for count in (most, self.length) if count is not None]
            self.scan, self._searches_batches = Scan(min(known, default=None)), True
        has_longest = self._longest or self._searches_batches or self._longest_batch is not None
        self.longest_due = batches if has_longest else 0
        return bool(has_longest)

    def start_epoch(self) -> None:
        self.drawn, self._is_used_up = 0, False

    def draw(self, next_batch: Callable[[], Any]) -> Any:
        if self.last_batch is not None and self.drawn >= self.last_batch:
            raise StopIteration
        batch = copy.copy(self._usual_batch) if self._is_used_up else next_batch()
        if self.batches == 0:
            self._note_first(batch)
        if self._searches_batches:
            self._search_batches(batch, next_batch)
        if self.longest_due:
            self.longest_due -= 1
            batch = self._fetch_longest()
        self.given_samples += self._samples_in(batch)
        self.drawn += 1
        self.batches += 1
        return batch

    def _note_first(self, batch: Any) -> None:
        self.holds_data = holds_data(batch, is_batch=self.loader.batch_sampler is not None)
        tensors = (leaf for leaf in leaves_of(batch) if isinstance(leaf, torch.Tensor))
        self._first_sizes = [t.numel() for t in tensors if t.numel() and t.dim() > self.holds_data]

    def _has_searched_samples(self, *, vary: bool) -> bool:
        """False if that is no way to its longest batch."""
        if self.loader.batch_sampler is None or self.loader._dataset_kind != 0:
            return False
        # A dataset may be usable only in its workers, or only by its sampler's own keys.
        with device.off(), contextlib.suppress(Exception):
            if self.loader.collate_fn is not default_collate and not holds_data(
                self.loader.dataset[0]
            ):
                return False  # the data is fetched as the batch is made
            self.scan = Scan(len(self.loader.dataset))
            self._longest = longest_batch(self.loader, self.scan)
            return self._longest is not None or not vary
        return False

    def _search_batches(self, batch: Any, next_batch: Callable[[], Any]) -> None:
        scan, largest, self._searches_batches = self.scan, -1, False
        assert scan is not None
        self._usual_batch = copy.copy(batch)
        scan.is_bounded = self._has_bounded_stream(batch)
        scan.start_clock()
        try:
            while True:
                scan.add(size := size_of(batch))
                if size > largest:
                    largest, self._longest_batch = size, batch
                if not scan.goes_on():
                    return
                batch = next_batch()
        except StopIteration:
            scan.is_whole = self._is_used_up = True
            self._found_length = self.drawn + scan.count

    def _has_bounded_stream(self, batch: Any) -> bool:
        loader = self.loader
        if loader._dataset_kind == 0 or loader.collate_fn not in (default_collate, default_convert):
            return False
        is_stacked = loader.collate_fn is default_collate
        sample = mapped(batch, lambda stack: stack[0]) if is_stacked else batch
        return bounds_samples(loader.dataset, sample)

    def _fetch_longest(self) -> Any:
        if self._longest is None:
            return copy.copy(self._longest_batch)  # the job may take entries out of it
        loader = self.loader
        fetcher = fetch._MapDatasetFetcher(loader.dataset, True, loader.collate_fn, False)
        return fetcher.fetch(self._longest)

    def _samples_in(self, batch: Any) -> int:
        """An epoch's last batch may be short."""
        full = self.batch_size or 0
        if self.loader._dataset_kind == 0:
            return max(0, min(full, self.samples - self.drawn * full)) or full
        first = tensors_in(list(batch.values()) if isinstance(batch, Mapping) else batch)[:1]
        sizes = first[0].shape[:2] if first else ()
        return min(full, sizes[0]) if sizes and full not in sizes else full


feeds: dict[tuple[int, Any], Feed] = {}
batches = 0  # that they have given
latest: Feed | None = None  # to have given a batch
on_start: Callable[[Feed], None] = lambda _: None  # noqa: E731
on_end: Callable[[Feed], None] = lambda _: None  # noqa: E731


def _note_making(loader: Any, *_: Any, **__: Any) -> None:
    loader._is_made_in_loop = is_made_by_turn()


def _starting(plain: Function) -> Function:
    def iterate(loader: Any) -> Any:
        if probe and loader.num_workers > 0:  # whose batches may be very large
            loader.num_workers, loader.prefetch_factor = min(loader.num_workers, 2), 1
        iterator = plain(loader)
        if isinstance(iterator, _BaseDataLoaderIter):
            feed = feeds.setdefault((id(loader.dataset), loader.batch_size), Feed(loader))
            iterator._feed = feed
            feed.start_epoch()
            on_start(feed)
        return iterator

    return iterate


def _steering(plain: Function) -> Function:
    def draw(iterator: Any) -> Any:
        global latest, batches
        if (feed := getattr(iterator, "_feed", None)) is None:
            return plain(iterator)
        try:
            batch = feed.draw(lambda: plain(iterator))
        except StopIteration:
            on_end(feed)
            raise
        latest, batches = feed, batches + 1
        return batch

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
    for (path, workers), drawn in _batches.most_common(1):
        with contextlib.suppress(OSError, ValueError), open(path) as file:
            return statistics.median(map(int, file)) / 1e6 * drawn / steps / workers
    return None


def install() -> None:
    lasting.before(DataLoader, "__init__", _note_making)
    lasting.add(DataLoader, "__iter__", _starting)
    lasting.add(_BaseDataLoaderIter, "__next__", _steering)
    lasting.add(_BaseDataLoaderIter, "__next__", _drawing)
    for fetcher in (fetch._MapDatasetFetcher, fetch._IterableDatasetFetcher):
        lasting.add(fetcher, "fetch", _fetching)
    DataLoader.check_worker_number_rationality = lambda _: None
