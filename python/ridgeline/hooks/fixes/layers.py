"""The fixes that change how a model's layers run: fused attention, channels last and compile."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch

from ..models import map_tensors
from . import ledger

if TYPE_CHECKING:
    from ..models import Call


def _is_eager_transformer(part: Any) -> bool:
    config = getattr(part, "config", None)
    return (
        getattr(part, "_supports_sdpa", False)
        and getattr(config, "_attn_implementation", "") == "eager"
        and not getattr(config, "output_attentions", False)
    )


def fuse_attention(model: torch.nn.Module, call: Call) -> Call:
    for part in model.modules():
        if _is_eager_transformer(part) and hasattr(part, "set_attn_implementation"):
            part.set_attn_implementation("sdpa")
            ledger.applied("fused-attention", 'model.set_attn_implementation("sdpa")')
        elif getattr(part, "fused_attn", None) is False:
            part.fused_attn = True
            ledger.applied("fused-attention", "timm.layers.set_fused_attn(True)  # before creating")
    ledger.declined("fused-attention", "no Transformers or timm model uses unfused attention")
    return call


def put_channels_last(model: torch.nn.Module, call: Call) -> Call:
    kinds = (torch.nn.Conv2d, torch.nn.ConvTranspose2d)
    convolutions = [part for part in model.modules() if isinstance(part, kinds)]
    if not convolutions:
        ledger.declined("channels-last", "the model has no 2D convolution")
        return call
    with torch.inference_mode(False):
        for convolution in convolutions:
            convolution.to(memory_format=torch.channels_last)
    ledger.applied("channels-last", "model.to(memory_format=torch.channels_last)")

    def restore(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.contiguous() if tensor.dim() == 4 else tensor  # the script may `view` it

    return lambda *args, **kwargs: map_tensors(restore, call(*args, **kwargs))


def compile_model(model: torch.nn.Module, call: Call) -> Call:
    from torch._dynamo.eval_frame import OptimizedModule
    from torch._dynamo.exc import TorchDynamoException

    if any(isinstance(part, OptimizedModule) for part in model.modules()):
        ledger.declined("compile", "the model is compiled already")
        return call
    compiled: Call | None = torch.compile(call)
    ledger.applied("compile", "model.compile()", model)

    def call_compiled(*args: Any, **kwargs: Any) -> Any:
        nonlocal compiled
        if compiled is not None:
            try:
                return compiled(*args, **kwargs)
            except TorchDynamoException as error:
                ledger.failed("compile", error, model)
                compiled = None
        return call(*args, **kwargs)

    return call_compiled
