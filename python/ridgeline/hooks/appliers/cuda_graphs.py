"""Replays each model's call, its backward pass, clipping and the update from CUDA graphs.

The rest of the loop stays as it is, so a sync, a loader or a schedule there is not in the way.
"""

from __future__ import annotations

import sys
from types import FrameType
from typing import Any

import torch

from ..core.caches import cache_name
from ..core.models import Call, Unsaved, model_running
from ..core.parts import REPLICATED, is_replicated
from ..core.patches import APPLIES, Function, lasting
from ..core.state import is_being_traced, is_distributed
from . import _ledger as ledger
from ._graphs import device, updates
from ._graphs.graphed_call import FIX, GraphedCall
from ._graphs.padding import PaddedCall

LAYER = 70

_graphed_methods: set[tuple[type, str]] = set()


def _graph_method(kind: type, name: str) -> None:
    def graphed(plain: Function) -> Function:
        def method(owner: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            if is_being_traced():
                return plain(owner, *args, **kwargs)
            note = vars(owner).get(f"_wrapped_{name}")
            if note is None or note.module is not owner:
                note = Unsaved(owner, GraphedCall(owner, plain.__get__(owner)))
                vars(owner)[f"_wrapped_{name}"] = note
            return note(*args, **kwargs)

        return method

    if (kind, name) not in _graphed_methods:
        _graphed_methods.add((kind, name))
        lasting.add(kind, name, graphed, APPLIES)


def _graph_callers_of(model: torch.nn.Module) -> None:
    """A model may be used through methods such as `act`, which call its parts among other ops."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        owner = model_running(frame)
        if owner is not None and model in set(owner.modules()):
            _graph_method(type(owner), frame.f_code.co_name)
        frame = frame.f_back


def install(_amount: int) -> None:
    updates.install(lasting)


def wrap(model: torch.nn.Module, call: Call) -> Call:
    if not all(map(device.holds, model.parameters())):
        ledger.declined(FIX, "it needs a GPU, with the whole model on the current one")
        return call
    if is_replicated(model):
        ledger.declined(FIX, REPLICATED)
        return call
    ledger.declined(FIX, "the model's arguments keep changing, or hold a cache: see static-cache")
    if not is_distributed():
        # Waking autograd's own thread takes longer than launching a captured backward pass.
        torch.autograd.set_multithreading_enabled(False)
    _graph_callers_of(model)
    graphed = PaddedCall(model, GraphedCall(model, call))
    # Calls with a cache are left to static-cache.
    return lambda *args, **kwargs: (call if cache_name(kwargs) else graphed)(*args, **kwargs)
