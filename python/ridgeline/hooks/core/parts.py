"""Changes how a model's parts are called, in the slot that `Module.compile` uses."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils.checkpoint import checkpoint

from .models import Call, Unsaved

_SLOT = "_compiled_call_impl"
REPLICATED = "nn.DataParallel runs the model on several GPUs"


class _Checkpointed(Unsaved):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not torch.is_grad_enabled():
            return self.call(*args, **kwargs)
        # The backward pass runs this same call again, whatever stands here by then.
        return checkpoint(functools.partial(self.call, **kwargs), *args, use_reentrant=False)


def add_checkpoint(part: torch.nn.Module) -> None:
    vars(part)[_SLOT] = _Checkpointed(part, vars(part).get(_SLOT) or part._call_impl)


def has_our_checkpoint(part: torch.nn.Module) -> bool:
    return isinstance(vars(part).get(_SLOT), _Checkpointed)


def _own_call(part: torch.nn.Module) -> Call | None:
    call = vars(part).get(_SLOT)
    return call.call if isinstance(call, _Checkpointed) else call


def is_compiled(model: torch.nn.Module) -> bool:
    """By the script, in whole or in part."""
    return any(
        _own_call(part) not in (None, part._call_impl) or hasattr(part, "_orig_mod")
        for part in model.modules()
    )


def is_replicated(model: torch.nn.Module) -> bool:
    """A replica on another GPU inherits the slot, and would run on the first GPU's weights."""
    parallel = (part for part in model.modules() if isinstance(part, torch.nn.DataParallel))
    return any(len(part.device_ids) > 1 for part in parallel)


def _set_call(part: torch.nn.Module, call: Call | None) -> None:
    if has_our_checkpoint(part):
        vars(part)[_SLOT].call = call or part._call_impl
    elif call:
        vars(part)[_SLOT] = call
    else:
        vars(part).pop(_SLOT, None)


@contextlib.contextmanager
def replacing_calls(calls: dict[torch.nn.Module, Call]) -> Iterator[None]:
    """For one call of the model, so that no copy or pickle has them. Our checkpoints stay on."""
    for part, call in calls.items():
        _set_call(part, call)
    try:
        yield
    finally:
        for part in calls:
            _set_call(part, None)
