"""Gives Transformers' `generate` a cache of fixed length, so that graphs can replay its calls."""

from __future__ import annotations

import threading
import weakref
from typing import Any

import torch

from ..core import state
from ..core.caches import cache_name
from ..core.imports import when_imported
from ..core.models import Call
from ..core.patches import APPLIES, Function, lasting
from . import _ledger as ledger
from ._graphs import device
from ._graphs.device import CannotCapture
from ._graphs.generation import FIX, FixedCache
from ._graphs.padding import padded_length

LAYER = 75
SHORTEST_CACHE = 512
MOST_CACHES = 8  # for each model
MOST_BYTES = 2**32  # each token reads the whole cache, however little of it is in use

_RETURNS_MORE = ("return_dict_in_generate", "output_attentions", "output_hidden_states")

_lock = threading.Lock()


class _Caches(dict[Any, FixedCache]):
    """Kept on a model, so that they go when it does. In a copy or a pickle they are None."""

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()


def _check_request(model: Any, settings: Any) -> None:
    if not all(map(device.holds, model.parameters())) or model.training:
        raise CannotCapture("the model must be on the GPU, and in evaluation mode")
    if settings.cache_implementation not in (None, "dynamic"):
        raise CannotCapture("the script chooses a cache of its own")
    if settings.get_generation_mode() not in ("greedy_search", "sample") or settings.is_assistant:
        raise CannotCapture("only greedy and sampled decoding are captured")
    if any(getattr(settings, name, None) for name in (*_RETURNS_MORE, "prefill_chunk_size")):
        raise CannotCapture("`generate` is asked for more than the tokens")
    if not model._can_compile_fullgraph:
        raise CannotCapture("the model does not support a cache of fixed length")


def _new_cache(model: Any, batch_size: int, length: int) -> Any:
    from transformers import cache_utils

    config = model.config.get_text_config(decoder=True)
    cache = cache_utils.StaticCache(config=config, max_cache_len=length)
    plain = cache_utils.StaticLayer
    if not {type(layer) for layer in cache.layers} <= {plain, cache_utils.StaticSlidingWindowLayer}:
        raise CannotCapture("the model has layers that keep other state than keys and values")
    # A sliding layer counts tokens in Python. The mask alone keeps to the window just as well.
    cache.layers = [plain(max_cache_len=length) for _ in cache.layers]
    heads = config.num_attention_heads
    width = config.hidden_size * (getattr(config, "num_key_value_heads", None) or heads) // heads
    size_bytes = 2 * len(cache.layers) * batch_size * length * width * model.dtype.itemsize
    if size_bytes > min(MOST_BYTES, device.free_bytes() // 4):
        raise CannotCapture("a cache for the longest answer would take too much memory")
    return cache


def _pad_encoded(model: Any, arguments: dict[str, Any]) -> int:
    """Pads what the encoder has read to one of a few lengths, and returns that."""
    encoded = arguments["encoder_outputs"]
    states = encoded.last_hidden_state
    if model.main_input_name != "input_ids":
        return states.shape[1]
    mask = arguments.get("attention_mask")
    mask = states.new_ones(states.shape[:2], dtype=torch.long) if mask is None else mask
    extra = padded_length(states.shape[1]) - states.shape[1]
    arguments["attention_mask"] = torch.nn.functional.pad(mask, (0, extra))
    padded = torch.nn.functional.pad(states, (0, 0, 0, extra))
    arguments["encoder_outputs"] = type(encoded)(last_hidden_state=padded)
    return padded.shape[1]


def _lend_cache(model: Any, settings: Any, arguments: dict[str, Any], batch_size: int) -> Any:
    from transformers.cache_utils import EncoderDecoderCache

    _check_request(model, settings)
    batch_size *= settings.num_return_sequences or 1
    encoded_length = _pad_encoded(model, arguments) if model.config.is_encoder_decoder else 0
    form = batch_size, encoded_length, model.dtype, model.device, torch.is_inference_mode_enabled()
    caches = vars(model)["_fixed_caches"] = vars(model).get("_fixed_caches") or _Caches()
    fixed = caches.get(form)
    if fixed is not None and not fixed.is_free():
        raise CannotCapture("another thread is generating with this model")
    if fixed is None and len(caches) >= MOST_CACHES:
        raise CannotCapture("the batches have too many different sizes")
    if fixed is None or fixed.length < settings.max_length:
        length = max(SHORTEST_CACHE, 2 ** (settings.max_length - 1).bit_length())
        cache = _new_cache(model, batch_size, length)
        if encoded_length:
            cache = EncoderDecoderCache(cache, _new_cache(model, batch_size, encoded_length))
        fixed = caches[form] = FixedCache(cache, length)
        cache.owner = weakref.ref(fixed)
    fixed.lend(settings)  # each request has a copy of the settings, until it ends
    settings.disable_compile = True
    return fixed.cache


def _fixing_cache(plain: Function) -> Function:
    def prepare(*args: Any, **kwargs: Any) -> Any:
        if len(args) < 5 or cache_name(args[2]):
            return plain(*args, **kwargs)
        model, settings, arguments, mode, batch = args[:5]
        result = plain(*args, **kwargs)
        if (name := cache_name(arguments)) and mode != "assisted_generation":
            try:
                with _lock:
                    arguments[name] = _lend_cache(model, settings, arguments, batch)
            except Exception as error:
                ledger.stood_down(FIX, ledger.first_line(error))
        return result

    return prepare


def _checking_late(plain: Function) -> Function:
    """Transformers can ask a token late whether the answer has ended, so the GPU is never idle."""

    def is_supported(where: torch.device, cache: Any, *args: Any, **kwargs: Any) -> bool:
        # While a trial is checked, its calls must be the untouched job's, one for one.
        is_ours = hasattr(cache, "owner") and state.batch_seeding is None
        return (is_ours and where.type == "cuda") or plain(where, cache, *args, **kwargs)

    return is_supported


def install(_amount: int) -> None:
    def patch(module: Any) -> None:
        lasting.add(module.GenerationMixin, "_prepare_cache_for_generation", _fixing_cache, APPLIES)
        if hasattr(module, "DeferredStopCheck"):
            lasting.add(module.DeferredStopCheck, "is_supported", _checking_late, APPLIES)

    ledger.declined(FIX, "the job does not call `generate` with a cache that Transformers makes")
    when_imported("transformers.generation.utils", patch)


def wrap(model: torch.nn.Module, call: Call) -> Call:
    def call_with_graphs(*args: Any, **kwargs: Any) -> Any:
        owner = getattr(kwargs.get(cache_name(kwargs)), "owner", None)
        if owner is None or args:
            return call(*args, **kwargs)
        return owner().call(model, call, kwargs)

    return call_with_graphs
