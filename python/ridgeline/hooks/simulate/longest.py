"""The longest batch that a DataLoader can give, which a job's first steps seldom meet."""

from __future__ import annotations

import itertools
import math
import operator
import sys
from collections.abc import Iterator
from typing import Any

from torch.utils.data import (
    BatchSampler,
    DistributedSampler,
    RandomSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
    default_collate,
)

from .bounds.collating import Outcome, batch_of, cuts, of_longer_sample
from .bounds.reading import bounds_samples
from .samples import size_of
from .scan import Scan

_ARROW_ROWS = 4096
_TRIED_SAMPLES = 32
_SHUFFLING = (RandomSampler, SubsetRandomSampler, WeightedRandomSampler, DistributedSampler)


def _arrow_sizes(dataset: Any) -> dict[int, int]:
    """A table of Hugging Face's `datasets` knows its rows' lengths without reading them."""
    table_type = getattr(sys.modules.get("datasets"), "Dataset", ())
    if not isinstance(dataset, table_type) or dataset.format["type"] == "custom":
        return {}
    import pyarrow.compute

    sizes: list[int] = []
    for rows in dataset.with_format("arrow").iter(_ARROW_ROWS):
        lists = [column for column in rows.columns if hasattr(column.type, "value_type")]
        lengths = [pyarrow.compute.list_value_length(column).fill_null(0) for column in lists]
        sizes += map(sum, zip(*(column.to_pylist() for column in lengths)))
    return dict(enumerate(sizes))


def _indices(count: int) -> Iterator[int]:
    """Each once, and the first ones from all over the dataset."""
    stride = next(n for n in itertools.count(int(0.618 * count)) if math.gcd(n, count) == 1)
    return (i * stride % count for i in range(count))


def _batch_sampler(loader: Any) -> Any:
    """Accelerate's gives one rank's share of another's batches."""
    return getattr(loader.batch_sampler, "batch_sampler", loader.batch_sampler)


def _mixes_samples(batch_sampler: Any) -> bool:
    """So that any sample may meet any other in a batch."""
    sampler = getattr(batch_sampler, "sampler", None)
    is_shuffled = isinstance(sampler, _SHUFFLING) and getattr(sampler, "shuffle", True)
    return type(batch_sampler) is BatchSampler and is_shuffled and batch_sampler.batch_size > 1


class _Search:
    def __init__(self, loader: Any, scan: Scan) -> None:
        self._loader, self._scan = loader, scan
        self.sizes: dict[int, int] = {}
        self._longest: tuple[int, Any] = -1, None  # its size, and the sample
        self._judged_size = -1
        # A sample's size then says nothing of its batch's.
        self._is_cut = loader.collate_fn is not default_collate and any(
            cuts(loader.collate_fn, loader.dataset[index])
            for index in itertools.islice(_indices(len(loader.dataset)), _TRIED_SAMPLES)
        )

    def run(self) -> None:
        dataset, scan = self._loader.dataset, self._scan
        self.sizes = {} if self._is_cut else _arrow_sizes(dataset)
        for size in self.sizes.values():
            scan.add(size)
        indices = iter(()) if self.sizes else _indices(len(dataset))
        while (index := next(indices, None)) is not None:
            self._measure(index)
            if scan.has_had_first_look and self._longest[0] > self._judged_size:
                indices = self._still_needed(indices)
            if not scan.goes_on():
                return
        scan.is_whole = True

    def _measure(self, index: int) -> None:
        sample = self._loader.dataset[index]
        measured = batch_of(self._loader.collate_fn, sample) if self._is_cut else sample
        size = self.sizes[index] = size_of(measured)
        self._scan.add(size)
        if size > self._longest[0]:
            self._longest = size, sample

    def _still_needed(self, indices: Iterator[int]) -> Iterator[int]:
        """Given the longest sample so far."""
        loader, scan, sampler = self._loader, self._scan, _batch_sampler(self._loader)
        self._judged_size, sample = self._longest
        outcome = of_longer_sample(loader.collate_fn, sample)
        is_stacked = outcome == Outcome.FAILS and scan.is_even and not self._is_cut
        scan.is_bounded = (
            outcome == Outcome.STAYS
            or (is_stacked and _mixes_samples(sampler))
            or (not self._is_cut and bounds_samples(loader.dataset, sample))
        )
        if scan.is_bounded or not is_stacked:
            return indices
        # One sample stands for its batch.
        scan.most = scan.count + (batches := operator.length_hint(sampler, len(loader.dataset)))
        return (batch[0] for batch in itertools.islice(sampler, batches))


def longest_batch(loader: Any, scan: Scan) -> list[int] | None:
    """Its samples' indices. None if they are all of one size."""
    search, sampler = _Search(loader, scan), _batch_sampler(loader)
    search.run()
    sizes, least = search.sizes, min(search.sizes.values())
    if not scan.varies and type(sampler) is BatchSampler:
        return None

    def size(index: int) -> int:
        return sizes.get(index, least)

    def cost(batch: list[int]) -> tuple[int, int]:  # padded, and then packed
        return len(batch) * max(map(size, batch)), sum(map(size, batch))

    batches = [list(batch) for batch in itertools.islice(sampler, len(loader.dataset))]
    if not isinstance(getattr(sampler, "sampler", None), _SHUFFLING):
        return max(batches, key=cost)
    # With another seed, or on another rank, the longest sample joins any batch.
    heaviest = max(batches, key=lambda batch: (len(batch), cost(batch)[1]))
    longest = max(sizes, key=size)
    return heaviest if longest in heaviest else [longest, *sorted(heaviest, key=size)[1:]]
