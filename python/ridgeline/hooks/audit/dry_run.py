"""Runs a model's call, and its backward pass, with no side effect on the job."""

from __future__ import annotations

import contextlib
import os
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.nn.functional as F

from ..core.caches import is_cache
from ..core.models import Call
from ..core.patches import Function, Patches, overriding
from ..core.tensors import map_tensors, parameters_of
from ..observe.frames import count_other_threads_in_job
from . import generators
from .cells import Array, Cell, References, TensorValues
from .compare import Leaves, leaves_of
from .effects import Irreversible, contained, in_dry_runs
from .reach import Reach
from .snapshot import Snapshot

SPARE_MEMORY_SHARE = 0.25  # of the GPU's free memory, for copies; the rest go to the host
KEPT_VALUES = 2**16  # of each gradient

_DROPOUTS = ("dropout", "dropout1d", "dropout2d", "dropout3d", "alpha_dropout")
_DROPOUT_PLACE = 4  # among the arguments of scaled_dot_product_attention


@dataclass
class Outcome:
    outputs: Leaves
    gradients: Leaves | None = None  # None if the model does not allow `autograd.grad`
    effects: Leaves = field(default_factory=dict)  # what the call wrote to the job's state
    is_random: bool = False
    written: dict[Any, str] = field(default_factory=dict)  # the changed cells' names, by key


@dataclass(frozen=True)
class Variant:
    """How a run departs from the job's own call, besides its fixes."""

    compiles: bool = False
    drops_out: bool = True
    nudge: float = 0  # to each weight, as a share of it
    seed: int | None = None


def _attending_to_all(plain: Function, *args: Any, **kwargs: Any) -> Any:
    if len(args) > _DROPOUT_PLACE:
        return plain(*args[:_DROPOUT_PLACE], 0.0, *args[_DROPOUT_PLACE + 1 :], **kwargs)
    return plain(*args, **{**kwargs, "dropout_p": 0.0})


@contextlib.contextmanager
def _without_dropout(model: torch.nn.Module) -> Iterator[None]:
    """A fused kernel draws other masks, which would drown the difference that is looked for."""
    patches = Patches()
    for name in _DROPOUTS:
        patches.add(F, name, in_dry_runs(lambda _plain, input, *_, **__: input))
    patches.add(F, "scaled_dot_product_attention", in_dry_runs(_attending_to_all))
    # cuDNN keeps its random state to itself.
    recurrent = [part for part in model.modules() if isinstance(part, torch.nn.RNNBase)]
    try:
        with overriding([(vars(part), "dropout", 0.0) for part in recurrent]):
            yield
    finally:
        patches.undo()


def _cut_from_history(value: Any) -> Any:
    """So that the dry backward pass does not run into the job's own graph, and free it."""
    if not isinstance(value, torch.Tensor) or value.grad_fn is None:
        return value
    with torch.enable_grad():
        return value.detach().requires_grad_().clone()


def reach_of_call(model: torch.nn.Module, arguments: Any) -> Reach:
    hooks = vars(torch.nn.modules.module)
    roots = {name: hooks[name] for name in hooks if name.startswith("_global_")}
    return Reach({"the model": model, "an argument": arguments, **roots})


class DryRuns:
    """Runs of one call of a model. Each ends by going back to the one snapshot that they share."""

    def __init__(self, model: torch.nn.Module, args: Any, kwargs: Any) -> None:
        if count_other_threads_in_job():  # they may be using the state that is rewound
            raise Irreversible("runs beside another of the job's threads")
        self._model, self._arguments = model, (args, kwargs)
        self._reach = reach_of_call(model, self._arguments)
        if self._reach.opaque:
            raise Irreversible(f"uses {self._reach.opaque[0]}, whose state cannot be saved")
        self._spare_bytes: dict[torch.device, float] = {}
        self._snapshot = Snapshot(self._reach.cells, self._copy)
        # What a key-value cache takes shows in the next token, and it may take another dtype.
        caches = list(filter(is_cache, (*args, *kwargs.values())))
        self._in_caches = {cell.key for cell in Reach({"a cache": caches}).cells}

    def run(self, call: Call, variant: Variant, scope: AbstractContextManager[Any]) -> Outcome:
        """`scope` is for the backward pass. Raises what the call raises, or `Irreversible`."""
        torch.clear_autocast_cache()  # it would hand one run's casts to the next
        inputs: dict[str, torch.Tensor] = {}
        args, kwargs = arguments = self._own_arguments(inputs)
        global_generators = generators.everywhere()
        states = generators.States(global_generators)
        try:
            own_cells = self._reach.substitute(_cut_from_history)
            if arguments is not self._arguments:
                own_cells += Reach({"an argument": arguments}, self._reach.__contains__).cells
            before = self._snapshot.with_readings_of(own_cells)
            if variant.nudge:
                _nudge(self._model, variant.nudge)
            for generator in global_generators.values() if variant.seed else ():
                generator.seed(variant.seed or 0)
            with contextlib.ExitStack() as stack:
                stack.enter_context(contained(compiles=variant.compiles))
                stack.enter_context(_compiler_off(not variant.compiles))
                stack.enter_context(
                    _NOTHING if variant.drops_out else _without_dropout(self._model)
                )
                stack.enter_context(_own_saved_tensors())
                outputs = leaves_of(call(*args, **kwargs), "the output", self._reach)
                weights = {n: w for n, w in self._model.named_parameters() if w.requires_grad}
                stack.enter_context(scope)
                gradients = _gradients(outputs, {**weights, **inputs})
            changes = list(before.changes())
            effects = _detached(_effects(changes, self._reach, self._in_caches))
            written = {cell.key: cell.name for cell, _ in changes}
            return Outcome(
                _detached(outputs), gradients, effects, bool(states.drawn_from()), written
            )
        finally:
            self._snapshot.restore()
            states.restore()
            torch.clear_autocast_cache()

    def _own_arguments(self, inputs: dict[str, torch.Tensor]) -> Any:
        """The call may write into them. One tensor that is given twice stays one."""
        made: dict[int, torch.Tensor] = {}

        def own(tensor: torch.Tensor) -> torch.Tensor:
            if tensor.grad_fn is None and not tensor.requires_grad:
                return tensor
            if id(tensor) not in made:
                leaf = inputs[f"input {len(inputs)}"] = tensor.detach().requires_grad_()
                made[id(tensor)] = leaf if tensor.is_leaf else _cut_from_history(leaf.view_as(leaf))
            return made[id(tensor)]

        return map_tensors(own, self._arguments)

    def _copy(self, _tensor: torch.Tensor, memory: torch.Tensor) -> torch.Tensor:
        device = memory.device
        if device.type == "cuda" and device not in self._spare_bytes:
            self._spare_bytes[device] = SPARE_MEMORY_SHARE * torch.cuda.mem_get_info(device)[0]
        self._spare_bytes[device] = self._spare_bytes.get(device, 0) - memory.nbytes
        return memory.to(device if self._spare_bytes[device] > 0 else "cpu", copy=True)


def _own_saved_tensors() -> AbstractContextManager[Any]:
    """A checkpoint around the call would count the dry run's tensors as its own."""
    try:
        with torch.autograd.graph.disable_saved_tensors_hooks(""):
            return _NOTHING
    except RuntimeError:  # there are such hooks
        return torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, lambda saved: saved)


def _compiler_off(is_off: bool) -> AbstractContextManager[Any]:
    """What the script has compiled would be compiled again for each variant."""
    can_be_off = "torch._dynamo" in sys.modules and hasattr(torch.compiler, "set_stance")
    return torch.compiler.set_stance("force_eager") if is_off and can_be_off else _NOTHING


_NOTHING = contextlib.nullcontext()


def _nudge(model: torch.nn.Module, share: float) -> None:
    for weight in parameters_of(model):
        if weight.is_floating_point() and weight.layout == torch.strided:
            with torch.inference_mode(weight.is_inference()):
                weight.data.addcmul_(weight.data, _noise_like(weight), value=share)


def _noise_like(tensor: torch.Tensor) -> torch.Tensor:
    """The same in every run, and not drawn from the job's generators."""
    generator = torch.Generator(tensor.device).manual_seed(tensor.numel())
    return torch.randn(tensor.shape, generator=generator, device=tensor.device).to(tensor.dtype)


def _gradients(outputs: Leaves, sources: dict[str, torch.Tensor]) -> Leaves | None:
    """Of the model's own loss if it has one, and otherwise of a random mix of its outputs."""
    ends = [x for x in outputs.values() if isinstance(x, torch.Tensor) and x.grad_fn is not None]
    ends = [x for x in ends if x.dim() == 0] or ends
    if not ends or not sources:
        return {}
    mixes = [_noise_like(x) if x.dim() else torch.ones_like(x) for x in ends]
    try:
        with torch.autocast(ends[0].device.type, enabled=False):
            found = torch.autograd.grad(ends, list(sources.values()), mixes, allow_unused=True)
    except torch.cuda.OutOfMemoryError:
        raise
    except (RuntimeError, Irreversible):  # as under a reentrant checkpoint
        return None
    return {name: _thinned(part) for name, part in zip(sources, found) if part is not None}


def _thinned(gradient: torch.Tensor) -> torch.Tensor:
    """So that no second set of gradients is held. An odd stride falls in step with few rows."""
    values = gradient.to_dense().flatten()
    return (
        values if len(values) <= KEPT_VALUES else values[:: len(values) // KEPT_VALUES | 1].clone()
    )


def _effects(changes: list[tuple[Cell, Any]], reach: Reach, skipped: set[Any]) -> Leaves:
    written: Leaves = {}
    uses: Counter[str] = Counter()

    def note(name: str, value: Any) -> None:
        uses[name] += 1
        written.update(
            leaves_of(value, name + (f" ({uses[name]})" if uses[name] > 1 else ""), reach)
        )

    for cell, saved in changes:
        if cell.key in skipped or cell.holder is os.environ:  # which the compiler writes to
            continue
        if isinstance(cell, References):
            for name, value in cell.news(saved):
                if "_dynamo" not in name:  # the compiler leaves notes on what it has seen
                    note(name, value)
        elif isinstance(cell, (Array, TensorValues)):
            if not isinstance(cell.holder, torch.nn.Parameter):  # whose changes the output shows
                note(cell.name, cell.holder)
        else:
            note(cell.name, cell.read())
    return written


def _detached(leaves: Leaves) -> Leaves:
    """Copies, since an output may be a view of something that is about to be restored."""
    return {
        name: leaf.detach().clone() if isinstance(leaf, torch.Tensor) else leaf
        for name, leaf in leaves.items()
    }
