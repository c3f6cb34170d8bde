"""The longest batch that a DataLoader can give, which a job's first steps seldom meet."""

from __future__ import annotations

import itertools
import math
import sys
from collections.abc import Iterator
from typing import Any

from torch.utils.data import DistributedSampler, RandomSampler, SubsetRandomSampler

from .scan import Scan, size_of

_ARROW_ROWS = 4096
_SHUFFLING = (RandomSampler, SubsetRandomSampler, DistributedSampler)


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


def _sizes(dataset: Any, scan: Scan) -> dict[int, int]:
    sizes = _arrow_sizes(dataset)
    for size in sizes.values():
        scan.add(size)
    for index in () if sizes else _indices(len(dataset)):
        sizes[index] = size_of(dataset[index])
        scan.add(sizes[index])
        if not scan.goes_on():
            break
    scan.is_whole = len(sizes) == len(dataset)
    return sizes


def longest_batch(loader: Any, scan: Scan) -> list[int] | None:
    """Its samples' indices. None if they are all of one size."""
    sizes = _sizes(loader.dataset, scan)
    if len(set(sizes.values())) < 2:
        return None

    def size(index: int) -> int:
        return sizes.get(index, 0)

    def cost(batch: list[int]) -> tuple[int, int]:  # padded, and then packed
        return len(batch) * max(map(size, batch)), sum(map(size, batch))

    # Accelerate's sampler gives one rank's share of another's batches.
    sampler = getattr(loader.batch_sampler, "batch_sampler", loader.batch_sampler)
    batches = [list(batch) for batch in itertools.islice(sampler, len(loader.dataset))]
    if not isinstance(getattr(sampler, "sampler", None), _SHUFFLING):
        return max(batches, key=cost)
    # With another seed, or on another rank, the longest sample joins any batch.
    heaviest = max(batches, key=lambda batch: (len(batch), cost(batch)[1]))
    longest = max(sizes, key=size)
    return heaviest if longest in heaviest else [longest, *sorted(heaviest, key=size)[1:]]
