"""`torch.compile`: the code runs eagerly, and the log says which tensors each op reads and writes.

src/frontends/script/compiled_ops.h then fuses the ops.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

from ..core.state import is_in_backward
from . import notes
from .device import device
from .log import log, type_name
from .storages import fake_of

_LIMITS = (
    "torch.compile is modelled by joining the eager ops, which is rougher than the rest. The peak "
    "of memory is that of eager code, which is usually higher, and no CUDA graphs are assumed."
)


def _operands(tensors: list[torch.Tensor]) -> list[dict[str, Any]]:
    return [
        {"id": fake.number, "elements": tensor.numel(), "type": type_name(tensor.dtype)}
        for tensor in tensors
        if (fake := fake_of(tensor)) is not None
    ]


def _note_flow(name: str, launches: int, inputs: list[Any], results: list[Any]) -> None:
    flow = {
        "is_compiled": log.is_compiled(),
        "is_backward": is_in_backward(),
        "reads": _operands(inputs[1:] if name == "embedding" else inputs),  # not the whole table
        "writes": _operands(results),
    }
    log.add("flow", launches, flow)


def _compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def run(*args: Any, **kwargs: Any) -> Any:
        notes.note("compile", _LIMITS)
        device.on_flow = _note_flow
        with log.compiling():
            return function(*args, **kwargs)

    return run


def _compile(model: Any = None, **options: Any) -> Any:
    if model is None:
        return functools.partial(_compile, **options)
    if options.get("disable") or options.get("backend") in ("eager", "aot_eager"):
        return model
    if not isinstance(model, torch.nn.Module):
        return _compiled(model)
    model._compiled_call_impl = _compiled(model._call_impl)
    model.__dict__["_orig_mod"] = model
    return model


def install() -> None:
    torch.compile = _compile
