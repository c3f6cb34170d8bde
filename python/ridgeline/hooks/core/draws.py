"""Makes compiled code draw the same random numbers as eager code, so that the two compare."""

from __future__ import annotations

import functools
from typing import Any

import torch

from .imports import when_imported


@functools.cache
def keep_bernoulli_whole() -> None:
    """Even under `fallback_random` Inductor makes it `rand() < p`, which draws another way."""

    def fall_back(lowering: Any) -> None:
        if lowering.decompositions.pop(torch.ops.aten.bernoulli.default, None):
            lowering.make_fallback(torch.ops.aten.bernoulli.default, warn=False)

    when_imported("torch._inductor.lowering", fall_back)
