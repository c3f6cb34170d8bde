"""Runs the large matmuls of linear layers in fp8, with one scale for each tensor.

Finding a scale and casting are passes over memory, so this pays mainly beside `compile`.
"""

from __future__ import annotations

from typing import Any

import torch

from ..core import state
from ..core.models import device_of
from ._applier import Declined
from ._linears import Kernel, LinearApplier
from ._table import LIMITS

TRAINING_LINES = "torchao.float8.convert_to_float8_training(model)  # pip install torchao"
INFERENCE_LINES = """\
from torchao.quantization import *  # pip install torchao
quantize_(model, Float8DynamicActivationFloat8WeightConfig())"""
SHORTEST_SIDE = LIMITS["kFp8MinSide"]
ALIGNMENT = 16

Scaled = list[torch.Tensor]  # the values, and what to multiply them by


def _quantised(tensor: torch.Tensor, dtype: torch.dtype = torch.float8_e4m3fn) -> Scaled:
    largest = torch.finfo(dtype).max
    scale = tensor.abs().amax().float().clamp(min=1e-12) / largest
    return [(tensor.float() / scale).clamp(-largest, largest).to(dtype), scale]


def _transposed(matrix: Scaled) -> Scaled:
    return [matrix[0].t().contiguous(), matrix[1]]


def _matmul(left: Scaled, right: Scaled, dtype: torch.dtype) -> torch.Tensor:
    """Of `left` and the transpose of `right`, which is the only layout that the kernel takes."""
    return torch._scaled_mm(left[0], right[0].t(), left[1], right[1], out_dtype=dtype)


class _Fp8Linear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        inputs, weights = _quantised(rows), _quantised(weight)
        context.save_for_backward(*inputs, *weights)
        return _matmul(inputs, weights, rows.dtype)

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[Any, ...]:
        saved, dtype = list(context.saved_tensors), gradient.dtype
        outputs = _quantised(gradient.contiguous(), torch.float8_e5m2)  # for its wider range
        for_rows, for_weight = context.needs_input_grad
        return (
            _matmul(outputs, _transposed(saved[2:]), dtype) if for_rows else None,
            _matmul(_transposed(outputs), _transposed(saved[:2]), dtype) if for_weight else None,
        )


class Fp8Kernel(Kernel):
    NEEDS = f"no linear layer has {SHORTEST_SIDE} or more inputs and outputs, in multiples of 16"

    @staticmethod
    def takes(weight: torch.Tensor) -> bool:
        return all(side >= SHORTEST_SIDE and side % ALIGNMENT == 0 for side in weight.shape)

    @staticmethod
    def pack(weight: torch.Tensor) -> Scaled:
        return [] if state.trains else _quantised(weight)  # or else cast in each step

    def suits(self, rows: int, dtype: torch.dtype, needs_gradient: bool) -> bool:
        if dtype not in (torch.bfloat16, torch.float16):
            return False
        if needs_gradient:
            return rows >= SHORTEST_SIDE and rows % ALIGNMENT == 0
        return rows > 0 and not state.trains

    def multiply(self, rows: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        if torch.is_grad_enabled() and (rows.requires_grad or weight.requires_grad):
            return _Fp8Linear.apply(rows, weight)
        return _matmul(_quantised(rows), self.packed, rows.dtype)


class Fp8(LinearApplier):
    FIX = "fp8"
    KERNEL = Fp8Kernel
    ROUNDING = 2**-5

    def __init__(self, model: torch.nn.Module) -> None:
        device = device_of(model)
        if device.type == "cuda" and torch.cuda.get_device_capability(device) < (8, 9):
            raise Declined("this GPU has no fp8")
        super().__init__(model)
        self.lines = TRAINING_LINES if state.trains else INFERENCE_LINES


APPLIER = Fp8
