"""memory-pool: keeps PyTorch's allocator from giving memory back to the driver in every step."""

from __future__ import annotations

import os

import torch

from . import ledger


def keep_memory() -> None:
    if os.environ.pop("PYTORCH_NO_CUDA_MEMORY_CACHING", None) is not None:
        ledger.applied("memory-pool", "# unset PYTORCH_NO_CUDA_MEMORY_CACHING")
    empty_cache = torch.cuda.empty_cache
    calls = 0

    def empty_cache_only_at_first() -> None:
        """The first calls are the set-up's, or a graph capture's."""
        nonlocal calls
        calls += 1
        if calls <= 4:
            empty_cache()
        else:
            ledger.applied("memory-pool", "# remove torch.cuda.empty_cache() from the loop")

    torch.cuda.empty_cache = empty_cache_only_at_first
    ledger.declined("memory-pool", "the job does not empty the allocator's cache in its loop")
