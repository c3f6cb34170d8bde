"""Skips the zeros of linear layers that are pruned already, to two weights in every four."""

from __future__ import annotations

import torch

from ..core import state
from ..core.models import device_of
from ._applier import Declined
from ._linears import Kernel, LinearApplier

LINES = "linear.weight = nn.Parameter(torch.sparse.to_sparse_semi_structured(linear.weight))"
ALIGNMENT = 64
ROW_ALIGNMENT = 8


def _is_pruned(weight: torch.Tensor) -> bool:
    return bool(((weight != 0).view(-1, 4).sum(1) <= 2).all())


class SparseKernel(Kernel):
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
        return [] if state.trains else [torch._cslt_compress(weight)]

    def suits(self, rows: int, dtype: torch.dtype, needs_gradient: bool) -> bool:
        is_aligned = rows > 0 and rows % ROW_ALIGNMENT == 0
        return is_aligned and dtype == self._dtype and not needs_gradient and not state.trains

    def multiply(self, rows: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        return torch._cslt_sparse_mm(self.packed[0], rows.t()).t().contiguous()


class Sparse24(LinearApplier):
    FIX = "sparse-2-4"
    KERNEL = SparseKernel
    lines = LINES

    def __init__(self, model: torch.nn.Module) -> None:
        if state.trains:
            raise Declined("it is for inference")
        if device_of(model).type != "cuda" or not torch._C._has_cusparselt:
            raise Declined("it needs a GPU, and a PyTorch that has cuSPARSELt")
        super().__init__(model)


APPLIER = Sparse24
