"""Compiles a model for the calls that make up its steps, and goes on without that if it fails.

An evaluation, or an epoch's last short batch, runs as it did: compiling again for it would stall
the job for longer than it could ever save.
"""

from __future__ import annotations

from typing import Any

import torch

from ..core import state
from ..core.caches import cache_name, is_decoding
from ..core.models import Call, repeated_blocks
from ..core.parts import REPLICATED, has_our_checkpoint, is_compiled, is_replicated, replacing_calls
from ..core.tensors import tensors_in
from . import _ledger as ledger

LAYER = 40
LEAST_BLOCKS = 4
EARLY_CALLS = 4  # shapes that differ within these will keep changing


def _blocks_of(model: torch.nn.Module) -> list[torch.nn.Module]:
    """Alike, so that one compilation serves them all."""
    blocks = repeated_blocks(model)
    if any(getattr(part, "gradient_checkpointing", False) is True for part in model.modules()):
        return []  # the backward pass would run them again, uncompiled
    if any(map(has_our_checkpoint, blocks)):
        return blocks  # tracing the whole model would go round their checkpoints
    forms = {(type(block), *(weight.shape for weight in block.parameters())) for block in blocks}
    return blocks if len(blocks) >= LEAST_BLOCKS and len(forms) == 1 else []


def _compiled(block: torch.nn.Module) -> Call:
    if not type(block).forward.__module__.startswith("torch."):
        return torch.compile(block._call_impl)
    # The compiler begins at no frame of PyTorch's own, such as an encoder layer's.
    return torch.compile(lambda *args, **kwargs: block._call_impl(*args, **kwargs))


class _OwnLayer:
    """A cache as one block sees it, so that the block's number is no part of what is compiled."""

    def __init__(self, cache: Any, place: int) -> None:
        self._cache, self._layer = cache, cache.layers[place]

    def update(self, keys: Any, values: Any, _place: int, *args: Any, **kwargs: Any) -> Any:
        return self._layer.update(keys, values, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._cache, name)


def _attending_in_place(block: torch.nn.Module) -> Call:
    """Under a mask, a fused kernel is given a copy of the whole cache for each query head that
    shares it. The compiler's own loops read the cache where it is."""
    if all(getattr(part, "num_key_value_groups", 1) == 1 for part in block.modules()):
        return block._call_impl
    from torch.nn.attention import SDPBackend, sdpa_kernel

    def call(*args: Any, **kwargs: Any) -> Any:
        with sdpa_kernel(SDPBackend.MATH):
            return block._call_impl(*args, **kwargs)

    return call


def _compiled_for_tokens(block: torch.nn.Module, place: int) -> Call:
    # This turns a product with one row into a sum, which is fused with the ops around it.
    options: dict[str, Any] = {"coordinate_descent_tuning": True}
    compiled = torch.compile(_attending_in_place(block), options=options)

    def call(*args: Any, **kwargs: Any) -> Any:
        if name := cache_name(kwargs):
            kwargs[name] = _OwnLayer(kwargs[name], place)
        return compiled(*args, **kwargs)

    return call


class _Compiled:
    def __init__(self, model: torch.nn.Module, call: Call) -> None:
        self._model, self._call = model, call
        blocks = _blocks_of(model)
        self._blocks = {block: _compiled(block) for block in blocks}
        self._decoding_blocks = {
            block: _compiled_for_tokens(block, place)
            for place, block in enumerate(blocks)
            if {getattr(part, "layer_idx", place) for part in block.modules()} == {place}
        }
        self._whole = torch.compile(call)
        self._shapes: set[Any] = set()
        self._calls = 0
        self._is_off = False

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        from torch._dynamo.exc import TorchDynamoException

        if self._is_off or not self._is_usual(args, kwargs):
            return self._call(*args, **kwargs)
        blocks = self._blocks
        if name := cache_name(kwargs):
            has_layer_each = len(getattr(kwargs[name], "layers", ())) == len(self._decoding_blocks)
            blocks = self._decoding_blocks if has_layer_each else {}
        try:
            with replacing_calls(blocks):
                return (self._call if blocks else self._whole)(*args, **kwargs)
        except TorchDynamoException as error:
            ledger.failed("compile", error, self._model)
            self._is_off = True
        return self._call(*args, **kwargs)

    def _is_usual(self, args: Any, kwargs: Any) -> bool:
        if state.trains and not torch.is_grad_enabled():
            return False
        if cache_name(kwargs):  # only with static-cache do the shapes stay the same
            return is_decoding(kwargs)
        shapes = self._model.training, *(tensor.shape for tensor in tensors_in((args, kwargs)))
        self._calls += 1
        if self._calls <= EARLY_CALLS:
            self._shapes.add(shapes)
        return shapes in self._shapes or len(self._shapes) > 2


def wrap(model: torch.nn.Module, call: Call) -> Call:
    if is_compiled(model):
        ledger.declined("compile", "the model is compiled already")
        return call
    if is_replicated(model):
        ledger.declined("compile", REPLICATED)
        return call
    compiled = _Compiled(model, call)
    how = "for block in model.layers: block.compile()" if _blocks_of(model) else "model.compile()"
    ledger.applied("compile", how, model)
    return compiled
