"""Pads a large linear layer's matmul with zeros, to sizes that the fast kernels take."""

from __future__ import annotations

import torch
from torch.nn.functional import linear, pad

from ._linears import Kernel, LinearApplier
from ._table import LIMITS

LINES = "nn.Linear(inputs, outputs)  # with both rounded up to a multiple of 64"
ALIGNMENT = 8
MIN_WEIGHTS = 2**18
MIN_MULTIPLICATIONS = LIMITS["kPaddingMinMultiplications"]


class PaddedKernel(Kernel):
    NEEDS = f"every large linear layer's sizes are multiples of {ALIGNMENT}"

    def __init__(self, weight: torch.Tensor) -> None:
        super().__init__(weight)
        self._weights = weight.numel()

    @staticmethod
    def takes(weight: torch.Tensor) -> bool:
        return weight.numel() >= MIN_WEIGHTS and any(side % ALIGNMENT for side in weight.shape)

    @staticmethod
    def pack(_weight: torch.Tensor) -> list[torch.Tensor]:
        return []

    def suits(self, rows: int, dtype: torch.dtype, _needs_gradient: bool) -> bool:
        return dtype.itemsize == 2 and rows * self._weights >= MIN_MULTIPLICATIONS

    def multiply(self, rows: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        more_outputs, more_inputs = (-side % ALIGNMENT for side in weight.shape)
        padded = pad(weight.to(rows.dtype), (0, more_inputs, 0, more_outputs))
        product = linear(pad(rows, (0, more_inputs)) if more_inputs else rows, padded)
        return product[:, : len(weight)]


class PadMatrices(LinearApplier):
    FIX = "pad-matrices"
    KERNEL = PaddedKernel
    lines = LINES


APPLIER = PadMatrices
