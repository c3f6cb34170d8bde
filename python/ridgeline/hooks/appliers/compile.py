"""Compiles a model for the calls that make up its steps.

An evaluation, or an epoch's last short batch, runs as it did: compiling again for it would stall
the job for longer than it could ever save.
"""

from __future__ import annotations

import functools
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from ..audit.reach import Reach, is_bulky, names_in
from ..core import state
from ..core.caches import cache_name
from ..core.draws import keep_bernoulli_whole
from ..core.models import Call, repeated_blocks
from ..core.parts import (
    REPLICATED,
    call_override,
    checkpointing_switches,
    has_detour,
    is_compiled,
    is_replicated,
)
from ..core.patches import overriding
from ..core.tensors import parameters_of, tensors_in
from ..observe.frames import owner_of
from ._applier import Declined, ModelApplier
from ._dynamo import without_shortcuts

MIN_BLOCKS = 4
EARLY_CALLS = 4  # shapes that differ within these will keep changing


def _alike_blocks(model: torch.nn.Module) -> list[torch.nn.Module]:
    """One compilation serves them all."""
    blocks = repeated_blocks(model)
    forms = {(type(block), *(weight.shape for weight in parameters_of(block))) for block in blocks}
    is_worth_it = len(blocks) >= MIN_BLOCKS and len(forms) == 1
    return blocks if is_worth_it and not checkpointing_switches(model) else []


def _compiled(call: Call) -> Call:
    # With PyTorch's own random numbers, an audit can compare a call that has dropout.
    keep_bernoulli_whole()
    return torch.compile(call, options={"fallback_random": True})


def _compiled_block(block: torch.nn.Module) -> Call:
    if not type(block).forward.__module__.startswith("torch."):
        return _compiled(block._call_impl)
    # The compiler begins at no frame of PyTorch's own, such as an encoder layer's.
    return _compiled(lambda *args, **kwargs: block._call_impl(*args, **kwargs))


def _may_differentiate_twice() -> bool:
    """Whether the code of the step under way names `create_graph`, in any branch. Compiled code
    fails only at the second pass, when it is too late to fall back."""
    for frame, _ in traceback.walk_stack(None):
        owner, names = owner_of(frame.f_code.co_filename), set(names_in(frame.f_code))
        if owner == "user":
            named = {name: frame.f_globals[name] for name in names if name in frame.f_globals}
            names |= Reach({**named, **frame.f_locals}, is_bulky, names=names).own_names
            if "create_graph" in names:
                return True
        if owner in ("user", "library") and "backward" in names:
            break
    return False


class Compile(ModelApplier):
    FIX = "compile"
    COMPILES = True

    def __init__(self, model: torch.nn.Module) -> None:
        if is_compiled(model):
            raise Declined("the model is compiled already")
        if is_replicated(model):
            raise Declined(REPLICATED)
        super().__init__(model)
        self._parts, self._blocks = list(model.modules()), _alike_blocks(model)
        self._compiled_block = functools.cache(_compiled_block)
        self._compiled_whole = functools.cache(_compiled)
        self._shapes: set[Any] = set()
        self._calls = 0
        self._has_read_step = False
        each_block = "for block in model.layers: block.compile()"
        self.lines = each_block if self._blocks else "model.compile()"

    def suits(self, args: Any, kwargs: dict[str, Any]) -> bool:
        if (state.trains and not torch.is_grad_enabled()) or cache_name(kwargs):
            return False
        if torch.is_grad_enabled() and not self._has_read_step:
            self._has_read_step = True
            if _may_differentiate_twice():
                raise Declined("the job may differentiate twice (create_graph)")
        shapes = self.model.training, *(tensor.shape for tensor in tensors_in((args, kwargs)))
        self._calls += 1
        if self._calls <= EARLY_CALLS:
            self._shapes.add(shapes)
        return shapes in self._shapes or len(self._shapes) > 2

    @contextmanager
    def scope(self) -> Iterator[None]:
        blocks = self._blocks_to_compile()
        overrides = [call_override(block, self._compiled_block(block)) for block in blocks]
        with without_shortcuts(), overriding(overrides):
            yield

    def run(self, call: Call, /, *args: Any, **kwargs: Any) -> Any:
        call = call if self._blocks_to_compile() else self._compiled_whole(call)
        return super().run(call, *args, **kwargs)

    def _blocks_to_compile(self) -> list[torch.nn.Module]:
        """Tracing the whole model would go round our checkpoints."""
        return list(filter(has_detour, self._parts)) or self._blocks


APPLIER = Compile
