"""Pads a Transformers model's batches to a few lengths, so that its kernels' shapes recur.

A job that gives an attention mask already pads each text to the longest beside it, and counts on
that changing nothing. The outputs are cut back to the length that it gave.
"""

from __future__ import annotations

import math
from typing import Any

import torch
import torch.nn.functional as F

from ..audit import generators
from ..core import state
from ..core.caches import is_cache
from ..core.models import Call, device_of
from ..core.tensors import tensors_in
from ._applier import Declined, ModelApplier

MULTIPLE = 64
HEADROOM = 1.25  # so that few lengths are needed
MAX_GROWTH = 3  # of a batch, past which it gets a length of its own
VARIED_LENGTHS = 3  # by then the job has also shown how much memory it needs
MAX_MEMORY_SHARE = 0.5
RESERVED_POSITIONS = 2  # as in RoBERTa
IGNORED_LABEL = -100

_BY_TOKEN = "ForCausalLM", "LMHeadModel", "ForMaskedLM", "ForTokenClassification"
_KINDS = *_BY_TOKEN, "ForSequenceClassification", "Model"
_OF_WHOLE_TEXTS = "loss", "pooler_output"


def _core_of(model: torch.nn.Module) -> Any:
    """PEFT's wrappers hand their arguments on, unless they add tokens."""
    is_peft = type(model).__module__.startswith("peft.") and hasattr(model, "get_base_model")
    core: Any = model
    if is_peft and not core.active_peft_config.is_prompt_learning:
        core = core.get_base_model()
    kind = type(core)
    if not (kind.__module__.startswith("transformers.") and kind.__name__.endswith(_KINDS)):
        raise Declined("the job calls no text model of Transformers itself")
    return core


def _turns_by_length(config: Any) -> bool:
    rope = str([getattr(config, name, "") for name in ("rope_parameters", "rope_scaling")])
    return "dynamic" in rope or "longrope" in rope


class PadLengths(ModelApplier):
    FIX = "pad-lengths"
    TAKES_MEMORY = True
    lines = f"DataCollatorWithPadding(tokenizer, pad_to_multiple_of={2 * MULTIPLE})"

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__(model)
        core = _core_of(model)
        config = core.config
        positions = getattr(config, "max_position_embeddings", 0)
        if config.is_encoder_decoder or not positions or _turns_by_length(config):
            raise Declined("the model's results may depend on the length")
        self._max_length = (positions - RESERVED_POSITIONS) // MULTIPLE * MULTIPLE
        # No token of such a model can read a later one.
        self._ignores_padding = any(
            getattr(part, "is_causal", 0) is True for part in core.modules()
        )
        self._fills = {
            "input_ids": max(0, getattr(config, "pad_token_id", None) or 0),
            "attention_mask": 0,
            "token_type_ids": 0,
        }
        self._is_by_token = type(core).__name__.endswith(_BY_TOKEN)
        if self._is_by_token:
            self._fills["labels"] = IGNORED_LABEL
        self._seen: set[int] = set()
        self._lengths: list[int] = []

    def suits(self, args: Any, kwargs: dict[str, Any]) -> bool:
        given = _by_name(args, kwargs)
        mask = given.get("attention_mask")
        if len(args) > 1 or not isinstance(mask, torch.Tensor) or mask.dim() != 2:
            return False
        if given.get("input_ids") is None or not all(
            self._is_known(name, value, mask.shape) for name, value in given.items()
        ):
            return False
        self._seen.add(length := mask.shape[1])
        if len(self._seen) >= VARIED_LENGTHS and not self._length_for(length):
            self._add_length(length)
        return self._length_for(length) > length

    def run(self, call: Call, /, *args: Any, **kwargs: Any) -> Any:
        given = _by_name(args, kwargs)
        if not self._ignores_padding and state.is_dry_run():
            self._check_mask(call, given)
        return self._padded(call, given, self._fills)

    def _check_mask(self, call: Call, given: dict[str, Any]) -> None:
        """A convolution lets a little of the padding through, which an audit would take for
        rounding. So other tokens are put there, and must not change one bit."""
        results = []
        for token in (pad := self._fills["input_ids"]), pad - 1 if pad else 1:
            with torch.no_grad(), generators.rewinding(generators.everywhere()):
                outputs = self._padded(call, given, {**self._fills, "input_ids": token})
            results.append(tensors_in(dict(outputs)))
        if not all(map(torch.equal, *results)):
            raise Declined("the model's results depend on its padding")
        self._ignores_padding = True

    def _padded(self, call: Call, given: dict[str, Any], fills: dict[str, int]) -> Any:
        length = given["attention_mask"].shape[1]
        padding = 0, self._length_for(length) - length
        names = [name for name in fills if given.get(name) is not None]
        padded = {name: F.pad(given[name], padding, value=fills[name]) for name in names}
        outputs = call(**{**given, **padded})
        if not isinstance(outputs, dict):
            raise Declined("the model returns a tuple")
        for name, value in list(outputs.items()):
            outputs[name] = self._cut(name, value, length)
        return outputs

    def _is_known(self, name: str, value: Any, shape: torch.Size) -> bool:
        if value is None or type(value) is bool:
            return True
        if name in self._fills:
            return type(value) is torch.Tensor and value.shape == shape
        return name in ("labels", "num_items_in_batch")

    def _length_for(self, length: int) -> int:
        """0 if there is none."""
        most = max(MAX_GROWTH * length, 2 * MULTIPLE)
        return min((other for other in self._lengths if length <= other <= most), default=0)

    def _add_length(self, length: int) -> None:
        padded = min(self._max_length, MULTIPLE * math.ceil(HEADROOM * length / MULTIPLE))
        if (device := device_of(self.model)).type == "cuda":
            growth = max(1, padded / max(self._seen)) ** 2  # as attention's scores grow
            free_bytes, total_bytes = torch.cuda.mem_get_info(device)
            if growth * (total_bytes - free_bytes) > MAX_MEMORY_SHARE * total_bytes:
                return
        if padded >= length:
            self._lengths.append(padded)

    def _cut(self, name: str, value: Any, length: int) -> Any:
        if name in _OF_WHOLE_TEXTS or (name == "logits" and not self._is_by_token):
            return value
        if name in ("logits", "last_hidden_state"):
            return value[:, :length].contiguous()
        if name == "hidden_states":
            return tuple(states[:, :length].contiguous() for states in value)
        layers = {type(layer).__name__ for layer in getattr(value, "layers", ())}
        if not is_cache(value) or layers != {"DynamicLayer"}:
            raise Declined(f"the model returns `{name}`, which cannot be cut to its length")
        value.crop(length - value.get_seq_length())
        return value


def _by_name(args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    return {**dict(zip(["input_ids"], args)), **kwargs}


APPLIER = PadLengths
