"""Pads a Transformers model's batches to a few lengths, where its mask makes that harmless."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch
from torch.utils._pytree import tree_flatten, tree_unflatten

from .capture import is_constant
from .graphed_call import GraphedCall

SHORTEST = 32


def padded_length(length: int) -> int:
    """Two lengths in each doubling: 32, 48, 64, 96, 128 and so on."""
    unit = max(SHORTEST // 2, 2 ** ((length - 1).bit_length() - 2))
    return max(SHORTEST, -(-length // unit) * unit)


def _is_plain(values: Iterable[Any]) -> bool:
    """An object such as a cache would keep the padding."""
    return all(torch.is_tensor(value) or is_constant(value) for value in values)


class PaddedCall:
    def __init__(self, model: torch.nn.Module, graphed: GraphedCall) -> None:
        self._graphed = graphed
        # A wrapper such as PEFT's passes `config` on.
        config = getattr(model, "config", None)
        is_known = type(config).__module__.startswith("transformers.")
        self._may_pad = is_known and not getattr(config, "is_encoder_decoder", True)
        self._longest = getattr(config, "max_position_embeddings", None) or 0
        self._makes_cache = is_known and getattr(config, "use_cache", False)
        self._first_argument = getattr(model, "main_input_name", "") if is_known else ""
        token = getattr(config, "pad_token_id", None) or 0
        self._fills = {"input_ids": token, "attention_mask": 0, "token_type_ids": 0, "labels": -100}
        # For each form of call: its first length with its results' shapes, and then which of their
        # dimensions follow the length.
        self._first: dict[Any, tuple[int, list[Any]]] = {}
        self._followers: dict[Any, list[list[int]]] = {}

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not self._graphed.is_on():
            return self._graphed(*args, **kwargs)
        if len(args) == 1 and self._first_argument == "input_ids":
            args, kwargs = (), {"input_ids": next(iter(args)), **kwargs}
        # A call that computes a loss has no use for the cache that a model returns by default.
        if self._makes_cache and torch.is_tensor(kwargs.get("labels")):
            kwargs.setdefault("use_cache", False)
        length = 0 if args or not self._may_pad else self._length_of(kwargs)
        if length == 0:
            return self._graphed(*args, **kwargs)
        form = tuple(
            (name, torch.is_tensor(value) or repr(value)) for name, value in kwargs.items()
        )
        if form not in self._followers:
            return self._learn(form, length, kwargs)
        padded = min(padded_length(length), max(length, self._longest))
        given = {
            name: torch.nn.functional.pad(value, (0, padded - length), value=self._fills[name])
            if torch.is_tensor(value) and value.dim() == 2
            else value
            for name, value in kwargs.items()
        }
        leaves, structure = tree_flatten(self._graphed(**given))
        for place, dimensions in enumerate(self._followers[form]):
            for dimension in dimensions:
                leaves[place] = leaves[place].narrow(dimension, 0, length)
        return tree_unflatten(leaves, structure)

    def _length_of(self, kwargs: dict[str, Any]) -> int:
        """0 unless every argument with a length is one that can be padded."""
        if not all(torch.is_tensor(kwargs.get(name)) for name in ("input_ids", "attention_mask")):
            return 0
        shape = kwargs["input_ids"].shape
        sized = {name: x for name, x in kwargs.items() if torch.is_tensor(x) and x.dim() > 1}
        can_pad = all(name in self._fills and x.shape == shape for name, x in sized.items())
        is_plain = _is_plain(kwargs.values()) and not kwargs.get("logits_to_keep")
        return shape[1] if can_pad and len(shape) == 2 and is_plain else 0

    def _learn(self, form: Any, length: int, kwargs: dict[str, Any]) -> Any:
        """Two real lengths show which dimensions of the results follow the length."""
        result = self._graphed(**kwargs)
        leaves = tree_flatten(result)[0]
        if not _is_plain(leaves):
            return result
        shapes = [x.shape if torch.is_tensor(x) else () for x in leaves]
        first_length, first_shapes = self._first.setdefault(form, (length, shapes))
        if first_length != length:
            lengths = first_length, length
            self._followers[form] = [
                [i for i, sizes in enumerate(zip(old, new)) if i > 0 and sizes == lengths]
                for old, new in zip(first_shapes, shapes)
            ]
        return result
