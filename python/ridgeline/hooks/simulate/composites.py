"""Ops for which PyTorch picks fused kernels on a GPU, and on `meta` would not."""

from __future__ import annotations

import functools
import math
import os
from typing import Any

import torch
from torch import Tensor

from ..core.messages import quietly
from . import autocast, shapes
from .calls import Call, allows_tf32, call_of
from .device import composites, device
from .log import log
from .storages import Place, fake_of
from .target import target

aten = torch.ops.aten
_VERSION = tuple(int(part) for part in torch.__version__.split(".")[:2])
_libraries: list[Any] = []  # a library's kernels go with it


def _as_usual(op: Any, *args: Any, **kwargs: Any) -> Any:
    return op._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)


def _launch(call: Call, *, has_gradient: bool = False) -> None:
    log.arrive()
    log.note_sequence(has_gradient)
    log.launch(log.number_of(call))
    log.leave()


def _dropout(source: Tensor, p: float, train: bool) -> Tensor:
    if train and 0 < p < 1 and source.numel() > 0:
        return aten.native_dropout(source, p, True)[0]
    return _as_usual(aten.dropout.default, source, p, train)


@functools.cache
def _prefers_cudnn() -> bool:
    if _VERSION < (2, 9) or target.capability // 10 not in (9, 10):
        return False
    if os.environ.get("TORCH_CUDNN_SDPA_DEPRIORITIZED") == "1":
        return False
    # A build with no cuDNN stands for the default one, whose cuDNN is new enough.
    cudnn = getattr(torch._C, "_cudnn", None)
    return _VERSION < (2, 10) or cudnn is None or cudnn.getCompileVersion() > (9, 15, 0)


def _attention_backend(query: Tensor, key: Tensor, value: Tensor, mask: Any, causal: bool) -> str:
    enabled = torch.backends.cuda
    if query.dim() != 4 or query.dtype == torch.float64 or query.stride(-1) != 1:
        return "math"
    head = query.shape[-1]
    is_half = query.dtype != torch.float32 and target.capability >= 80
    suits_cudnn = is_half and head % 8 == 0 and head <= 256 and key.shape[2] > 1
    suits_cudnn &= enabled.cudnn_sdp_enabled() and (mask is None or not mask.requires_grad)
    if suits_cudnn and _prefers_cudnn():
        return "cudnn"
    suits_flash = is_half and mask is None and head == value.shape[-1] <= 256
    if (
        suits_flash
        and enabled.flash_sdp_enabled()
        and (not causal or query.shape[2] == key.shape[2])
    ):
        return "flash"
    is_aligned = head * query.element_size() % 16 == 0
    if is_aligned and query.shape[1] == key.shape[1] and enabled.mem_efficient_sdp_enabled():
        return "efficient"
    return "cudnn" if suits_cudnn and not enabled.math_sdp_enabled() else "math"


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    **kwargs: Any,
) -> Tensor:
    inputs, scale = (query, key, value), kwargs.get("scale")
    backend = _attention_backend(*inputs, mask, is_causal)
    with log.inside("aten::scaled_dot_product_attention", *inputs):
        if mask is not None and mask.dtype == torch.bool:
            mask = torch.where(mask, query.new_zeros(()), query.new_full((), -math.inf))
        if backend == "math":
            op = aten._scaled_dot_product_attention_math
            return op(*inputs, mask, dropout_p, is_causal, **kwargs)[0]
        if backend == "flash":
            op = aten._scaled_dot_product_flash_attention
            return op(*inputs, dropout_p, is_causal, scale=scale)[0]
        if mask is not None:
            mask = mask.expand(*query.shape[:3], key.shape[2])
        trains = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in inputs)
        op = getattr(aten, f"_scaled_dot_product_{backend}_attention")
        return op(*inputs, mask, trains, dropout_p, is_causal, scale=scale)[0]


class _RmsNorm(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, source: Tensor, weight: Tensor | None) -> Tensor:
        context.save_for_backward(source, weight)
        result = source.new_empty(source.shape)
        _launch(call_of("_fused_rms_norm", [source]), has_gradient=any(context.needs_input_grad))
        return result

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Any, ...]:
        source, weight = context.saved_tensors
        results = (
            source.new_empty(source.shape),
            None if weight is None else torch.empty_like(weight),
        )
        _launch(call_of("_fused_rms_norm_backward", [gradient, source]))
        return results


def _rms_norm(source: Tensor, shape: Any, weight: Any = None, eps: Any = None) -> Tensor:
    if _VERSION < (2, 9) or (weight is not None and weight.dtype != source.dtype):
        return _as_usual(aten.rms_norm.default, source, shape, weight, eps)
    return _RmsNorm.apply(source, weight)


class _Recurrent(torch.autograd.Function):
    """All of cuDNN's layers. `source` has time first, and `tensors` are states and then weights."""

    @staticmethod
    def forward(context: Any, source: Tensor, settings: Any, *tensors: Tensor) -> tuple[Any, ...]:
        states, directions = settings
        hidden, weights = tensors[0], list(tensors[states:])
        result = source.new_empty(*source.shape[:-1], directions * hidden.shape[-1])
        trains = any(context.needs_input_grad)
        # For the backward pass it keeps each gate and each state, of every layer and token.
        kept = hidden.shape[0] * (weights[0].shape[0] + states * hidden.shape[-1])
        reserve = source.new_empty(*source.shape[:-1], kept if trains else 0)
        context.save_for_backward(source, reserve, *tensors)
        context.arguments = [shapes.layout_of(tensor) for tensor in (source, hidden, *weights)]
        _launch(_recurrent_call("_cudnn_rnn", context.arguments), has_gradient=trains)
        return result, *(state.new_empty(state.shape) for state in tensors[:states])

    @staticmethod
    def backward(context: Any, *_: Tensor) -> tuple[Any, ...]:
        source, _reserve, *tensors = context.saved_tensors
        results = torch.empty_like(source), None, *map(torch.empty_like, tensors)
        _launch(_recurrent_call("_cudnn_rnn_backward", context.arguments))
        return results


def _recurrent_call(name: str, layouts: list[shapes.Layout]) -> Call:
    with device.off():
        source, hidden, *weights = shapes.made_from(layouts)
        return call_of(name, [source, weights, None, None, hidden], allows_tf32=allows_tf32("rnn"))


def _recurrent(source: Tensor, states: Any, weights: Any, directions: int) -> tuple[Tensor, ...]:
    tensors = [*states, *weights] if isinstance(states, (list, tuple)) else [states, *weights]
    if torch.is_autocast_enabled("cuda"):
        source, *tensors = (autocast.cast(t, torch.float16) for t in (source, *tensors))
    return _Recurrent.apply(source, (len(tensors) - len(weights), directions), *tensors)


def _padded_recurrent(source: Tensor, states: Any, weights: Any, *settings: Any) -> Any:
    is_bidirectional, is_batch_first = settings[4:]
    source = source.transpose(0, 1).contiguous() if is_batch_first else source
    result, *last_states = _recurrent(source, states, weights, 1 + is_bidirectional)
    return (result.transpose(0, 1) if is_batch_first else result), *last_states


def _packed_recurrent(source: Tensor, _sizes: Any, states: Any, weights: Any, *rest: Any) -> Any:
    return _recurrent(source, states, weights, 1 + rest[4])


def _on_gpu_only(op: Any, fused: Any) -> Any:
    def run(*args: Any, **kwargs: Any) -> Any:
        fake = fake_of(args[0])
        if fake is not None and fake.place is Place.GPU:
            return fused(*args, **kwargs)
        return _as_usual(op, *args, **kwargs)

    return run


def install() -> None:
    fused = {
        aten.dropout.default: _dropout,
        aten.scaled_dot_product_attention.default: _attention,
        aten.rms_norm.default: _rms_norm,
    }
    for kind in (aten.lstm, aten.gru, aten.rnn_tanh, aten.rnn_relu):
        fused.update({kind.input: _padded_recurrent, kind.data: _packed_recurrent})
    library = torch.library.Library("aten", "IMPL")
    _libraries.append(library)
    for op, function in fused.items():
        composites[op.name()] = _on_gpu_only(op, function)  # for inference mode
        with quietly():
            library.impl(op, composites[op.name()], "AutogradMeta")
    torch.nn.RNNBase.flatten_parameters = lambda _: None
    torch.backends.mha.set_fastpath_enabled(False)  # its ops hide their matmuls
