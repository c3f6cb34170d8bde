"""A few numbers that stand for a tensor.

They are a fixed random projection of values from all over it. So sketches add up as their tensors
do, and two are about as far apart as their tensors are.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable

import torch

SAMPLED_VALUES = 1024
WIDTH = 16


@functools.lru_cache(maxsize=1024)
def _places(size: int, device: torch.device) -> torch.Tensor:
    """The prime stride falls in step with no row."""
    return torch.arange(min(size, SAMPLED_VALUES), device=device) * 2_654_435_761 % size


@functools.lru_cache(maxsize=256)
def _projection(size: int) -> torch.Tensor:
    own = torch.Generator().manual_seed(size)
    return torch.randn(size, WIDTH, generator=own, dtype=torch.float64, device="cpu")


def _real(tensor: torch.Tensor) -> torch.Tensor:
    tensor = tensor.detach()
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def on_host(vectors: Iterable[torch.Tensor]) -> list[torch.Tensor]:
    """In double precision. Each copy waits for the GPU, so neighbours on a device go in one."""
    copies: list[torch.Tensor] = []
    for _, group in itertools.groupby(vectors, lambda vector: vector.device):
        wide = [vector.double() for vector in group]
        copies += torch.cat(wide).cpu().split([len(vector) for vector in wide])
    return copies


def samples(tensors: Iterable[torch.Tensor]) -> list[torch.Tensor]:
    return on_host(x.reshape(-1)[_places(x.numel(), x.device)] for x in map(_real, tensors))


def sample_of_rows(tensor: torch.Tensor) -> torch.Tensor:
    """Summed over the rows of a batch. A mask's infinities count as nothing."""
    rows = _real(tensor).reshape(len(tensor), -1)
    picked = rows[:, _places(rows.shape[1], rows.device)].cpu().double()
    return picked.nan_to_num(torch.nan, 0, 0).sum(0)


def sketch(values: torch.Tensor) -> list[float]:
    """Not by a matmul, which would wait for a pool of threads on the cores of busy workers."""
    return (values[:, None] * _projection(len(values))).sum(0).tolist()
