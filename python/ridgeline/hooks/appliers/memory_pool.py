"""Keeps PyTorch's allocator from giving memory back to the driver in every step."""

from __future__ import annotations

import itertools
import os

import torch

from ..core.patches import APPLIES, Function
from . import _ledger as ledger
from ._applier import ProcessApplier

SET_UP_CALLS = 4  # the script's own, or a graph capture's


class MemoryPool(ProcessApplier):
    FIX = "memory-pool"

    def install(self, amount: int) -> None:
        ledger.declined(self.FIX, "the job does not empty the allocator's cache in its loop")
        if os.environ.pop("PYTORCH_NO_CUDA_MEMORY_CACHING", None) is not None:
            ledger.applied(self.FIX, "# unset PYTORCH_NO_CUDA_MEMORY_CACHING")
        self._calls = itertools.count()
        self.patches.add(torch.cuda, "empty_cache", self._only_at_first, APPLIES)

    def _only_at_first(self, empty_cache: Function) -> Function:
        def empty() -> None:
            if next(self._calls) < SET_UP_CALLS:
                empty_cache()
            else:
                ledger.applied(self.FIX, "# remove torch.cuda.empty_cache() from the loop")

        return empty


APPLIER = MemoryPool
