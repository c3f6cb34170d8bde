"""Has Transformers and timm models call scaled_dot_product_attention."""

from __future__ import annotations

import inspect
import sys
from contextlib import AbstractContextManager
from typing import Any

import torch

from ..core.patches import Override, overriding
from ._applier import Declined, ModelApplier

_IMPLEMENTATION = "_attn_implementation_internal"


def _is_eager_transformer(part: Any) -> bool:
    can_switch = getattr(part, "_supports_sdpa", False) and hasattr(part, "set_attn_implementation")
    return can_switch and vars(part.config).get(_IMPLEMENTATION) == "eager"


def _terms_that_sdpa_lacks(part: Any) -> set[str]:
    """Such as a soft cap, which matters only once training has made the scores large, so that an
    early audit would pass. A term that the caller gives is audited in the calls that give it."""
    from transformers.integrations.sdpa_attention import sdpa_attention_forward

    def terms(function: Any) -> set[str]:
        return set(inspect.signature(function).parameters)

    eager = getattr(sys.modules[type(part).__module__], "eager_attention_forward", None)
    return terms(eager) - terms(sdpa_attention_forward) - terms(part.forward) if eager else set()


class FusedAttention(ModelApplier):
    FIX = "fused-attention"

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__(model)
        parts: list[Any] = list(model.modules())
        transformers = list(filter(_is_eager_transformer, parts))
        if lacking := set().union(*map(_terms_that_sdpa_lacks, transformers)):
            raise Declined(f"sdpa has no `{min(lacking)}`, which the model's own attention has")
        self._configs = list({id(part.config): part.config for part in transformers}.values())
        unfused = [vars(part) for part in parts if vars(part).get("fused_attn") is False]
        self._overrides: list[Override] = [
            (vars(config), _IMPLEMENTATION, "sdpa") for config in self._configs
        ]
        self._overrides += [(fields, "fused_attn", True) for fields in unfused]
        if not self._overrides:
            raise Declined("no Transformers or timm model uses unfused attention")
        self.lines = (
            'model.set_attn_implementation("sdpa")'
            if transformers
            else "timm.layers.set_fused_attn(True)  # before creating"
        )

    def suits(self, args: Any, kwargs: dict[str, Any]) -> bool:
        """The fused kernel makes no attention maps."""
        return not kwargs.get("output_attentions") and all(
            vars(config)[_IMPLEMENTATION] == "eager" and not config.output_attentions
            for config in self._configs
        )

    def scope(self) -> AbstractContextManager[Any]:
        return overriding(self._overrides)


APPLIER = FusedAttention
