"""Skips the zeros of linear layers that are pruned already, to two weights in every four."""

from __future__ import annotations

import torch

from ..core import state
from ..core.models import Call, device_of
from . import _ledger as ledger
from ._linears import LAYER, Kernel, StandIns, install

__all__ = ["LAYER", "install", "wrap"]

LINES = "linear.weight = nn.Parameter(torch.sparse.to_sparse_semi_structured(linear.weight))"
ALIGNMENT = 64
ROW_ALIGNMENT = 8


def _is_pruned(weight: torch.Tensor) -> bool:
    return bool(((weight != 0).view(-1, 4).sum(1) <= 2).all())


class Sparse(Kernel):
    FIX = "sparse-2-4"
    NEEDS = "no linear layer in half precision is pruned to two weights in every four"

    def __init__(self, weight: torch.Tensor) -> None:
        super().__init__(weight)
        self._dtype = weight.dtype

    @staticmethod
    def takes(weight: torch.Tensor) -> bool:
        is_half = weight.dtype in (torch.bfloat16, torch.float16) and weight.is_contiguous()
        return is_half and not any(side % ALIGNMENT for side in weight.shape) and _is_pruned(weight)

    @staticmethod
    def pack(weight: torch.Tensor) -> list[torch.Tensor]:
        return [torch._cslt_compress(weight)]

    def refresh(self, weight: torch.Tensor) -> None:
        if not self.takes(weight):  # a graph may hold the sparse kernel, so it cannot stand down
            raise RuntimeError(
                "ridgeline: a layer's new weights are not pruned. Run this job without sparse-2-4."
            )
        super().refresh(weight)

    def suits(self, rows: int, dtype: torch.dtype, needs_gradient: bool) -> bool:
        is_aligned = rows > 0 and rows % ROW_ALIGNMENT == 0
        return is_aligned and dtype == self._dtype and not needs_gradient and not state.trains

    def multiply(self, rows: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        return torch._cslt_sparse_mm(self.packed[0], rows.t()).t().contiguous()


def wrap(model: torch.nn.Module, call: Call) -> Call:
    if state.trains:
        ledger.declined(Sparse.FIX, "it is for inference")
        return call
    if device_of(model).type != "cuda" or not torch._C._has_cusparselt:
        ledger.declined(Sparse.FIX, "it needs a GPU, and a PyTorch that has cuSPARSELt")
        return call
    return StandIns(model, call, Sparse, LINES)
