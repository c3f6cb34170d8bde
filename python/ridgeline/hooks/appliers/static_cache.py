"""Launches each token of Transformers' `generate` as one graph, around a cache of fixed length.

The model's Python is skipped only behind Dynamo's guards. The prompt is read as it always was.
"""

from __future__ import annotations

import sys
import traceback
import weakref
from typing import TYPE_CHECKING, Any

import torch

from ..core import state
from ..core.caches import cache_name
from ..core.models import Call
from ..core.parts import is_compiled
from ..core.tensors import parameters_of
from . import _ledger as ledger
from ._applier import Declined, ModelApplier
from ._dynamo import without_shortcuts
from ._graph_backend import GraphBackend
from ._table import LIMITS

if TYPE_CHECKING:
    from ._fixed_cache import FixedCache

MIN_CACHE_TOKENS = LIMITS["kMinCacheTokens"]
MAX_CACHE_BYTES = LIMITS["kMaxCacheMib"] * 2**20
MAX_FREE_MEMORY_SHARE = 0.25

_GENERATION = "transformers.generation.utils"


def _is_in_generate() -> bool:
    """A script's own loop could keep an old view of the cache, and write to a newer one."""
    frames = traceback.walk_stack(sys._getframe())
    return any(frame.f_globals.get("__name__") == _GENERATION for frame, _ in frames)


def _length_for(states: list[torch.Tensor]) -> int:
    """Zero if the cache would be too large."""
    tokens = states[0].shape[2]
    length = max(MIN_CACHE_TOKENS, 2 ** tokens.bit_length())
    room_bytes: float = MAX_CACHE_BYTES
    if states[0].is_cuda:
        free_bytes = torch.cuda.mem_get_info(states[0].device)[0]
        room_bytes = min(room_bytes, MAX_FREE_MEMORY_SHARE * free_bytes)
    return length if sum(x.nbytes for x in states) / tokens * length <= room_bytes else 0


def _decode(call: Call, arguments: dict[str, Any]) -> Any:
    return call(**arguments)


class StaticCache(ModelApplier):
    FIX = "static-cache"
    COMPILES = True
    lines = 'model.generate(..., cache_implementation="static")  # this also compiles the model'

    def __init__(self, model: torch.nn.Module) -> None:
        if state.is_simulated:
            raise Declined("a simulated job has no graphs")
        if not hasattr(sys.modules.get("transformers.cache_utils"), "DynamicLayer"):
            raise Declined("the job does not call `generate` of Transformers 4.54 or later")
        if not getattr(model, "_can_compile_fullgraph", False) or is_compiled(model):
            raise Declined("the model is compiled already, or cannot be traced whole")
        if len({weight.device for weight in parameters_of(model)}) > 1:
            raise Declined("the model lies on several devices")
        super().__init__(model)
        self._fixed: FixedCache | None = None
        self._inputs: dict[Any, torch.Tensor] = {}
        self._backend = GraphBackend(fuses="compile" in ledger.asked)
        weakref.finalize(self, self._backend.forget)  # Dynamo keeps it, but must not keep weights
        self._decode = torch.compile(_decode, backend=self._backend, fullgraph=True)
        ledger.declined(self.FIX, "the job does not decode by `generate`, with a cache that grows")

    def undo(self) -> None:
        super().undo()
        self._fixed = None
        self._backend.forget()

    def suits(self, args: Any, kwargs: dict[str, Any]) -> bool:
        cache, tokens = kwargs.get(cache_name(kwargs)), kwargs.get("input_ids")
        mask, kinds = kwargs.get("attention_mask"), sys.modules["transformers.cache_utils"]
        return (
            not args
            and not torch.is_grad_enabled()
            and isinstance(cache, kinds.DynamicCache)
            and not cache.offloading
            and {type(layer) for layer in cache.layers} == {kinds.DynamicLayer}
            and len({layer.get_seq_length() for layer in cache.layers}) == 1
            and cache.get_seq_length() > 0
            and isinstance(tokens, torch.Tensor)
            and tokens.shape[1:] == (1,)
            and (mask is None or (torch.is_tensor(mask) and mask.dim() == 2))
            and not kwargs.get("output_attentions")  # which would have the cache's length
            and _is_in_generate()
        )

    def run(self, call: Call, /, *args: Any, **kwargs: Any) -> Any:
        name = cache_name(kwargs)
        cache, tokens = kwargs[name], kwargs[name].get_seq_length()
        if not (fixed := self._copy_of(cache)):
            ledger.fell_back(self.FIX, "a cache of fixed length would take too much memory")
            return call(**kwargs)
        arguments = {key: self._in_place(key, value, fixed.length) for key, value in kwargs.items()}
        self._backend.launch_ahead(writes=2 * len(cache.layers))
        try:
            with without_shortcuts(), torch.cuda.device_of(kwargs["input_ids"]):
                result = self._decode(call, {**arguments, name: fixed.cache})
        except _tracing_errors() as error:  # so nothing has run
            if state.is_dry_run():
                raise
            self.fall_back(ledger.first_line(error), self.model)
            return call(**kwargs)
        if not state.is_dry_run():
            fixed.lend(cache, tokens + 1)
            if self._backend.fuses:
                ledger.applied("compile", self.lines, self.model)
        result[name] = cache
        return result

    def _copy_of(self, cache: Any) -> FixedCache | None:
        from ._fixed_cache import FixedCache, states_of

        states = states_of(cache)
        if not (self._fixed and self._fixed.has_lent(states)):
            self._backend.forget()  # a new request may have other inputs and weights
        if self._fixed and self._fixed.take(states):
            return self._fixed
        self._backend.forget()
        self._fixed = None  # which makes room
        if length := _length_for(states):
            self._fixed = FixedCache(states, length)
            self._fixed.take(states)
        return self._fixed

    def _in_place(self, name: str, value: Any, length: int) -> Any:
        """A copy at the address that the graph reads."""
        if not isinstance(value, torch.Tensor):
            return value
        if name == "attention_mask":
            value = torch.nn.functional.pad(value, (0, length - value.shape[1]))
        key = name, value.shape, value.dtype, value.device, torch.is_inference_mode_enabled()
        if key not in self._inputs:
            self._inputs[key] = value.new_empty(value.shape)
        return self._inputs[key].copy_(value)


def _tracing_errors() -> tuple[type[Exception], ...]:
    errors = torch._dynamo.exc
    return errors.TorchDynamoException, getattr(
        errors, "FailOnRecompileLimitHit", errors.Unsupported
    )


APPLIER = StaticCache
