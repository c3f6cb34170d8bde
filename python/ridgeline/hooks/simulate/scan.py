"""A look through a job's samples or batches for the longest, and how long it may take."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch

from .clock import own_ns
from .target import probe

MAX_NS = 15e9
FIRST_EVEN_NS = 1e9  # if all so far are of one size
MAX_EVEN_NS = 6e9  # and if that is enough to reach the end


def size_of(sample: Any) -> int:
    """Its elements, or its characters while it is still text."""
    if isinstance(sample, torch.Tensor):
        return sample.numel()
    if isinstance(sample, (str, bytes)):
        return len(sample)
    if isinstance(sample, Mapping):
        return sum(map(size_of, sample.values()))
    if isinstance(sample, (list, tuple)):
        is_flat = bool(sample) and isinstance(sample[0], (int, float))
        return len(sample) if is_flat else sum(map(size_of, sample))
    if hasattr(sample, "to_dict"):  # such as a graph of PyTorch Geometric
        return size_of(sample.to_dict())
    size = getattr(sample, "size", 1)  # of an array, or of a picture
    return torch.Size(size).numel() if isinstance(size, tuple) else size if type(size) is int else 1


class Scan:
    def __init__(self, most: float | None) -> None:
        """`most` is as many as the run can meet, if that is known."""
        self._most = most
        self._sizes: set[int] = set()
        self.count = 0
        self.is_even = True  # but for one smaller size, such as that of an epoch's last batch
        self.is_whole = self.is_given_up = False
        self.start_clock()

    @property
    def varies(self) -> bool:
        return len(self._sizes) > 1

    def start_clock(self) -> None:
        self._start_ns, self._uncounted = own_ns(), self.count

    def add(self, size: int) -> None:
        self.count += 1
        if size not in self._sizes:
            self.is_even &= len(self._sizes) < 2 and size < max(self._sizes, default=size + 1)
            self._sizes.add(size)

    def goes_on(self) -> bool:
        spent_ns = own_ns() - self._start_ns
        if self._most is not None and self.count > self._most:
            self.is_whole = True
        elif spent_ns > MAX_NS or (probe and not probe.inputs_vary):
            self.is_given_up = True
        elif self.is_even and spent_ns > FIRST_EVEN_NS:
            pace_ns = spent_ns / max(1, self.count - self._uncounted)
            self.is_given_up = self._most is None or pace_ns * self._most > MAX_EVEN_NS
        return not self.is_whole and not self.is_given_up
