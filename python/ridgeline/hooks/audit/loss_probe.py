"""Weighs the errors in a model's outputs against the job's present loss.

An output of 288 that is off by 0.5 looks right, and is useless once the model's own error is 0.2.
With errors e, and the gradient g that the job's loss L sends to the outputs, sum(|g * e|) / |L| is
the share of the loss that rounding decides.
"""

from __future__ import annotations

import functools
import math

import torch

from .compare import Leaves

MAX_SHARE = 0.3


def errors_between(expected: Leaves, found: Leaves) -> dict[str, torch.Tensor]:
    """For outputs that an audit has found to be of the same kinds."""
    return {
        name: (found[name] - tensor).nan_to_num_(0, 0, 0).abs_()
        for name, tensor in expected.items()
        if isinstance(tensor, torch.Tensor) and tensor.is_floating_point() and tensor.dim()
    }


class LossProbe:
    def __init__(self, outputs: Leaves, errors: dict[str, torch.Tensor]) -> None:
        """`outputs` are those of the job's own call."""
        self._parts: list[float] = []
        for name, output in outputs.items():
            is_watched = isinstance(output, torch.Tensor) and output.grad_fn is not None
            if is_watched and name in errors and errors[name].shape == output.shape:
                output.register_hook(functools.partial(_weigh, self._parts, [errors[name]]))

    def share_of(self, loss: torch.Tensor) -> float | None:
        """After a backward pass. None if that did not reach the outputs."""
        if not self._parts:
            return None
        total, size = sum(self._parts), abs(loss.item())
        return total / size if size and math.isfinite(total + size) else 0


def _weigh(parts: list[float], errors: list[torch.Tensor], gradient: torch.Tensor | None) -> None:
    if gradient is not None and errors:  # once, since the script may keep its graph for long
        parts.append((gradient.detach().abs() * errors.pop()).sum(dtype=torch.float32).item())
