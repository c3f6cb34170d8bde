"""Keeps PyTorch's allocator from giving memory back to the driver in every step."""

from __future__ import annotations

import itertools
import os

import torch

from ..core.patches import APPLIES, Function
from . import _ledger as ledger
from ._applier import ProcessApplier

SET_UP_CALLS = 4  # the script's own, or a graph capture's
MIN_FREE_SHARE = 0.75  # of the GPU's memory, unless the fix was asked for


class MemoryPool(ProcessApplier):
    FIX = "memory-pool"

    def install(self, amount: int) -> None:
        ledger.declined(self.FIX, "the job does not empty the allocator's cache in its loop")
        if self.is_asked_for and os.environ.pop("PYTORCH_NO_CUDA_MEMORY_CACHING", None) is not None:
            ledger.applied(self.FIX, "# unset PYTORCH_NO_CUDA_MEMORY_CACHING")
        self._calls = itertools.count()
        self.patches.add(torch.cuda, "empty_cache", self._only_at_first, APPLIES)

    def _may_be_needed(self) -> bool:
        """The script may be making room for another library, or another process."""
        if self.is_asked_for:
            return False
        if not torch.cuda.is_initialized():
            return True
        free_bytes, total_bytes = torch.cuda.mem_get_info()
        return free_bytes < MIN_FREE_SHARE * total_bytes

    def _only_at_first(self, empty_cache: Function) -> Function:
        def empty() -> None:
            if next(self._calls) < SET_UP_CALLS or self._may_be_needed():
                empty_cache()
            else:
                ledger.applied(self.FIX, "# remove torch.cuda.empty_cache() from the loop")

        return empty


APPLIER = MemoryPool
