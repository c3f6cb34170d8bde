"""The model calls of `generate`, replayed from graphs around a cache of fixed length."""

from __future__ import annotations

import dataclasses
import weakref
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from ...core.caches import cache_name
from ...core.models import Call
from .graphed_call import GraphedCall
from .padding import padded_length

FIX = "static-cache"
LINES = 'model.generate(..., cache_implementation="static")  # this also compiles the model'

_PADDED = {"input_ids", "position_ids", "attention_mask"}


def _repeat_last(tensor: torch.Tensor, dimension: int, length: int) -> torch.Tensor:
    places = torch.arange(length, device=tensor.device).clamp_(max=tensor.shape[dimension] - 1)
    return tensor.index_select(dimension, places)


class FixedCache:
    """One cache that serves request after request, with the graphs that hold its addresses."""

    def __init__(self, cache: Any, length: int) -> None:
        self.cache, self.length = cache, length
        self._graphed: GraphedCall | None = None
        self._user: Any = lambda: None
        self._has_prompt = False

    def is_free(self) -> bool:
        return self._user() is None

    def lend(self, user: Any) -> None:
        """For as long as `user` lives."""
        self._user = weakref.ref(user)
        self._has_prompt = self.cache.is_decoding = False
        self.cache.reset()

    def call(self, model: torch.nn.Module, call: Call, kwargs: dict[str, Any]) -> Any:
        name, cache = cache_name(kwargs), self.cache
        is_prompt, self._has_prompt = not self._has_prompt, True
        cache.is_decoding = not is_prompt
        if is_prompt and not self._can_pad(kwargs):
            return call(**kwargs)

        def call_with_cache(**given: Any) -> Any:
            return dataclasses.replace(call(**given, **{name: cache}), **{name: None})

        self._graphed = self._graphed or GraphedCall(model, call_with_cache, FIX, LINES)
        del kwargs[name]
        result = self._read_prompt(self._graphed, kwargs) if is_prompt else self._graphed(**kwargs)
        result[name] = cache
        return result

    def _can_pad(self, kwargs: dict[str, Any]) -> bool:
        tensors = {name for name, value in kwargs.items() if torch.is_tensor(value)}
        mask: Any = kwargs.get("attention_mask")
        return (
            {"input_ids", "position_ids"} <= tensors <= _PADDED
            and kwargs.get("logits_to_keep") == 1
            and not (torch.is_tensor(mask) and mask.dim() != 4)
            and hasattr(self.cache.layers[0], "cumulative_length")
        )

    def _read_prompt(self, graphed: Call, kwargs: dict[str, Any]) -> Any:
        """No token sees the padding after it, which the answer then overwrites in the cache."""
        tokens = kwargs["input_ids"]
        length = tokens.shape[1]
        padded = min(padded_length(length), self.length)
        for name in ("input_ids", "position_ids"):
            kwargs[name] = _repeat_last(kwargs[name], -1, padded)
        kwargs["attention_mask"] = tree_map_only(
            torch.Tensor, lambda mask: _repeat_last(mask, -2, padded), kwargs.get("attention_mask")
        )
        kwargs["logits_to_keep"] = tokens.new_full((1,), length - 1)
        result = graphed(**kwargs)
        used = [layer.cumulative_length for layer in self.cache.layers]
        torch._foreach_sub_(used, padded - length)
        return result
