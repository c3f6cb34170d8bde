"""Runs linear layers on 4-bit weights, in the calls with few rows, as when a token is decoded."""

from __future__ import annotations

import torch

from ..core import state
from ._applier import Declined
from ._linears import Kernel, LinearApplier
from ._table import LIMITS

LINES = "torchao.quantization.quantize_(model, Int4WeightOnlyConfig())  # pip install torchao"
MAX_ROWS = LIMITS["kInt4MaxRows"]
LEVELS = 15
MIDDLE = 8  # the kernel takes a weight to be (level - 8) * scale + offset


def _group_size(columns: int) -> int:
    return 128 if columns % 128 == 0 else 64


class Int4Kernel(Kernel):
    NEEDS = "no linear layer has a multiple of 64 inputs and of 16 outputs"

    @staticmethod
    def takes(weight: torch.Tensor) -> bool:
        return weight.shape[0] % 16 == 0 and weight.shape[1] % 64 == 0

    @staticmethod
    def pack(weight: torch.Tensor) -> list[torch.Tensor]:
        if state.trains:
            return []
        size = _group_size(weight.shape[1])
        groups = weight.float().unflatten(1, (-1, size))
        low, high = groups.aminmax(dim=-1, keepdim=True)
        scales = ((high - low) / LEVELS).clamp_(min=1e-8).bfloat16()
        offsets = (low + MIDDLE * scales.float()).bfloat16()
        levels = ((groups - offsets) / scales + MIDDLE).round_().clamp_(0, LEVELS).flatten(1)
        if weight.is_cuda:
            pairs = (16 * levels[:, ::2] + levels[:, 1::2]).to(torch.uint8)
            packed = torch._convert_weight_to_int4pack(pairs, size // 16)
        else:
            packed = torch._convert_weight_to_int4pack_for_cpu(levels.int(), 1)
        return [packed, torch.cat([scales, offsets], -1).transpose(0, 1).contiguous()]

    def suits(self, rows: int, dtype: torch.dtype, needs_gradient: bool) -> bool:
        fits = 0 < rows <= MAX_ROWS and dtype == torch.bfloat16
        return fits and not needs_gradient and not state.trains

    def multiply(self, rows: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        kernel = torch._weight_int4pack_mm if rows.is_cuda else torch._weight_int4pack_mm_for_cpu
        return kernel(rows, self.packed[0], _group_size(rows.shape[1]), self.packed[1])


class Int4Weights(LinearApplier):
    FIX = "int4-weights"
    KERNEL = Int4Kernel
    ROUNDING = 2**-4
    lines = LINES

    def __init__(self, model: torch.nn.Module) -> None:
        if state.trains:
            raise Declined("it is for inference")
        if not hasattr(torch, "_weight_int4pack_mm_for_cpu"):  # older ones pack in another way
            raise Declined("it needs a newer PyTorch: pip install 'torch>=2.6'")
        super().__init__(model)


APPLIER = Int4Weights
