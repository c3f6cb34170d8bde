"""Gives every trial the same weights and the same data, whichever fixes it has."""

from __future__ import annotations

import contextlib
import random
import sys
import zlib
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils.data import RandomSampler
from torch.utils.data._utils.fetch import _MapDatasetFetcher

from ..core import state
from ..core.patches import MARKS, Function, lasting


def _seed_host(seed: int) -> None:
    random.seed(seed)
    torch.default_generator.manual_seed(seed)
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed(seed)


def reseed(seed: int) -> None:
    torch.manual_seed(seed)
    _seed_host(seed)


@contextlib.contextmanager
def _own_stream(seed: int) -> Iterator[None]:
    numpy_random: Any = sys.modules.get("numpy.random")
    states = random.getstate(), torch.get_rng_state(), numpy_random and numpy_random.get_state()
    _seed_host(seed)
    try:
        yield
    finally:
        random.setstate(states[0])
        torch.set_rng_state(states[1])
        if numpy_random:
            numpy_random.set_state(states[2])


def pin() -> None:
    """A batch's augmentations then depend on its indices, and not on which process makes it."""
    with contextlib.suppress(ImportError):
        import numpy.random  # noqa: F401 (NumPy loads it lazily, which would be after the seeding)
    reseed(0)
    state.batch_seeding = lambda indices: _own_stream(zlib.crc32(repr(indices).encode()))

    def seeded(plain: Function) -> Function:
        def fetch(fetcher: Any, indices: Any) -> Any:
            if state.batch_seeding is None:
                return plain(fetcher, indices)
            with state.batch_seeding(indices):
                return plain(fetcher, indices)

        return fetch

    def seed_sampler(sampler: Any) -> None:
        sampler.generator = sampler.generator or torch.Generator().manual_seed(0)

    lasting.add(_MapDatasetFetcher, "fetch", seeded, MARKS)
    lasting.before(RandomSampler, "__iter__", seed_sampler, MARKS)


def release() -> None:
    state.batch_seeding = None
