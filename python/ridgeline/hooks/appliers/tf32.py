"""Lets a model's fp32 matmuls run on the tensor cores."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import torch

from ..audit.verdict import TF32_ROUNDING
from ..core.models import device_of
from ._applier import Declined, ModelApplier
from ._precision import require_fp32


class Tf32(ModelApplier):
    FIX = "tf32"
    ROUNDING = TF32_ROUNDING
    lines = 'torch.set_float32_matmul_precision("high")'

    def __init__(self, model: torch.nn.Module) -> None:
        if device_of(model).type != "cuda":
            raise Declined("it needs a GPU")
        require_fp32(model)
        super().__init__(model)

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        precision = torch.get_float32_matmul_precision()
        torch.set_float32_matmul_precision("high" if precision == "highest" else precision)
        try:
            yield
        finally:
            torch.set_float32_matmul_precision(precision)


APPLIER = Tf32
