"""Keeps PyTorch's allocator from giving memory back to the driver in every step."""

from __future__ import annotations

import itertools
import os

import torch

from ..core.patches import APPLIES, Function, lasting
from . import _ledger as ledger

SET_UP_CALLS = 4  # the script's own, or a graph capture's


def install(_amount: int) -> None:
    if os.environ.pop("PYTORCH_NO_CUDA_MEMORY_CACHING", None) is not None:
        ledger.applied("memory-pool", "# unset PYTORCH_NO_CUDA_MEMORY_CACHING")
    calls = itertools.count()

    def only_at_first(empty_cache: Function) -> Function:
        def empty() -> None:
            if next(calls) < SET_UP_CALLS:
                empty_cache()
            else:
                ledger.applied("memory-pool", "# remove torch.cuda.empty_cache() from the loop")

        return empty

    lasting.add(torch.cuda, "empty_cache", only_at_first, APPLIES)
    ledger.declined("memory-pool", "the job does not empty the allocator's cache in its loop")
