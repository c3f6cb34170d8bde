"""The longest batch that a DataLoader can give, which a job's first steps seldom meet."""

from __future__ import annotations

import itertools
import random
import sys
import time
from collections.abc import Mapping
from typing import Any

import torch
from torch.utils.data import DistributedSampler, RandomSampler, SubsetRandomSampler

from . import notes

FIRST_SAMPLES = 32  # if these are all of one size, so is the rest
MAX_SCAN_S = 15
_ARROW_ROWS = 4096
_SHUFFLING = (RandomSampler, SubsetRandomSampler, DistributedSampler)


def _size_of(sample: Any) -> int:
    """Its elements, or its characters while it is still text."""
    if isinstance(sample, torch.Tensor):
        return sample.numel()
    if isinstance(sample, (str, bytes)):
        return len(sample)
    if isinstance(sample, Mapping):
        return sum(map(_size_of, sample.values()))
    if isinstance(sample, (list, tuple)):
        is_flat = bool(sample) and isinstance(sample[0], (int, float))
        return len(sample) if is_flat else sum(map(_size_of, sample))
    if hasattr(sample, "to_dict"):  # such as a graph of PyTorch Geometric
        return _size_of(sample.to_dict())
    size = getattr(sample, "size", 1)  # of an array, or of a picture
    return torch.Size(size).numel() if isinstance(size, tuple) else size if type(size) is int else 1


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


def _sizes(dataset: Any) -> dict[int, int]:
    if sizes := _arrow_sizes(dataset):
        return sizes
    count, end_s = len(dataset), time.process_time() + MAX_SCAN_S
    for index in random.Random(0).sample(range(count), min(count, 1_000_000)):
        sizes[index] = _size_of(dataset[index])
        if len(sizes) == FIRST_SAMPLES and len(set(sizes.values())) == 1:
            return sizes
        if time.process_time() > end_s:
            break
    if len(sizes) < count:
        message = f"The longest batch was sought among {len(sizes):,} of {count:,} samples."
        notes.note("some-samples", message)
    return sizes


def longest_batch(loader: Any) -> list[int] | None:
    """Its samples' indices. None if they are all of one size, or cannot be had by index."""
    if loader.batch_sampler is None or loader._dataset_kind != 0:
        return None
    sizes = _sizes(loader.dataset)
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
