"""Has Transformers and timm models call scaled_dot_product_attention."""

from __future__ import annotations

from typing import Any

import torch

from ..core.models import Call
from . import _ledger as ledger

LAYER = 20


def _is_eager_transformer(part: Any) -> bool:
    config = getattr(part, "config", None)
    return (
        getattr(part, "_supports_sdpa", False)
        and getattr(config, "_attn_implementation", "") == "eager"
        and not getattr(config, "output_attentions", False)
    )


def wrap(model: torch.nn.Module, call: Call) -> Call:
    for part in model.modules():
        if _is_eager_transformer(part) and hasattr(part, "set_attn_implementation"):
            part.set_attn_implementation("sdpa")
            ledger.applied("fused-attention", 'model.set_attn_implementation("sdpa")')
        elif getattr(part, "fused_attn", None) is False:
            part.fused_attn = True
            ledger.applied("fused-attention", "timm.layers.set_fused_attn(True)  # before creating")
    ledger.declined("fused-attention", "no Transformers or timm model uses unfused attention")
    return call
