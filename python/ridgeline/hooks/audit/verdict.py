"""Judges a model's call under a fix against the same call without it.

Two runs may differ by a few times the unit roundoff of the arithmetic in use. Many models amplify
rounding, so a larger difference is held against controls: the run without the fix, with its weights
nudged by that roundoff, and with other random numbers if it draws any.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

import torch

from ..core.tensors import parameters_of
from .compare import Difference, differences, pooled_difference, scale_among, spread
from .dry_run import Outcome, Variant

BF16_ROUNDING = 2.0**-8
FP16_ROUNDING = TF32_ROUNDING = 2.0**-11
FP32_ROUNDING = 2.0**-17  # of a long sum, and not of one operation

ROUNDINGS_IN_OUTPUTS = 8
ROUNDINGS_IN_GRADIENTS = 32
CONTROL_MARGIN = 3
MAX_AMPLIFICATION = 8  # in the outputs, that a fix which lowers precision is excused

_GRADIENT = "the gradient"


def rounding_of(model: torch.nn.Module) -> float:
    """The coarsest in the job's own call."""
    weights = list(parameters_of(model))
    dtypes = {weight.dtype for weight in weights}
    devices = {weight.device.type for weight in weights} & {"cpu", "cuda"}
    dtypes.update(torch.get_autocast_dtype(on) for on in devices if torch.is_autocast_enabled(on))
    if torch.bfloat16 in dtypes:
        return BF16_ROUNDING
    # cuDNN runs convolutions and recurrent layers in tf32 by default.
    return FP16_ROUNDING if torch.float16 in dtypes or "cuda" in devices else FP32_ROUNDING


def _differences(expected: Outcome, found: Outcome) -> Iterator[Difference]:
    if expected.gradients == {}:  # so there will be no loss to weigh the errors
        yield from differences(expected.outputs, found.outputs, spread)
    else:
        yield from differences(expected.outputs, found.outputs)
    yield from differences(expected.effects, found.effects, scale_among(expected.effects))
    if expected.gradients and found.gradients is None:
        yield Difference(math.inf, _GRADIENT)
    elif expected.gradients and found.gradients is not None:
        yield pooled_difference(expected.gradients, found.gradients, _GRADIENT)


def objection(
    expected: Outcome,
    found: Outcome,
    rounding: float,
    *,
    lowers_precision: bool,
    control: Callable[[Variant], Outcome],
) -> str:
    """The evidence against the fix, or "" if there is none."""

    def limit(name: str) -> float:
        return rounding * (ROUNDINGS_IN_GRADIENTS if name == _GRADIENT else ROUNDINGS_IN_OUTPUTS)

    def is_excused(suspect: Difference, noise: float, variant: Variant) -> bool:
        is_capped = lowers_precision and suspect.name != _GRADIENT and variant.seed is None
        cap = MAX_AMPLIFICATION * limit(suspect.name) if is_capped else math.inf
        return math.isfinite(suspect.share) and suspect.share <= min(CONTROL_MARGIN * noise, cap)

    suspects = [apart for apart in _differences(expected, found) if apart.share > limit(apart.name)]
    # A value at the very edge of a ReLU or an argmax is tipped by one of two opposite nudges.
    variants = [Variant(nudge=rounding), Variant(nudge=-rounding)]
    variants.extend(Variant(seed=seed) for seed in ((1, 2) if expected.is_random else ()))
    for variant in variants:
        if not suspects or any(math.isinf(suspect.share) for suspect in suspects):
            break
        noise = {name: share for share, name in _differences(expected, control(variant))}
        suspects = [s for s in suspects if not is_excused(s, noise.get(s.name, 0), variant)]
    return max(suspects).describe() if suspects else ""
