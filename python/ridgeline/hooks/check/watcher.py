"""Cuts a job into steps, and notes what each computes.

In a job that trains, a step ends with the first call of a model, or backward pass, after the
weights have changed. So it holds its own update, logging and evaluation, whether or not an
optimiser made the update. In any other job each call of a model is a step.
"""

from __future__ import annotations

import builtins
import re
import sys
import threading
from typing import Any, NamedTuple

import torch
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)
from torch.utils._pytree import tree_flatten

from ..core import state
from ..core.imports import when_imported
from ..core.models import Call
from ..core.patches import lasting
from ..core.tensors import parameters_of, tensors_in
from ..observe.compiled import is_in_compiler
from ..observe.steps import StepFinder
from ..observe.updates import weights_of
from . import settings
from .notebook import Notebook
from .sketch import on_host, sample_of_rows, samples, sketch
from .weights import Weights, dense, dense_parts, leaves_of, structure_of

WALKED_PASSES = 4  # backward passes whose graphs are searched for weights
MAX_LOSS_SCALE = 1024.0
_METRIC = re.compile(
    r"(loss|acc|accuracy|error|ppl|perplexity|reward|return|score|mse|mae|auc|f1)\b"
    r"""['"]?\s*[:=]?\s*(?:tensor\()?(-?\d+\.?\d*(?:e[-+]?\d+)?)""",
    re.IGNORECASE,
)


def _batches_in(value: Any) -> list[torch.Tensor]:
    numpy: Any = sys.modules.get("numpy")
    batches = []
    for leaf in tree_flatten(value)[0]:
        is_array = numpy and isinstance(leaf, numpy.ndarray) and leaf.dtype.kind in "fib"
        part = dense(torch.from_numpy(leaf.copy()) if is_array else leaf)
        if part is not None:
            batches.append(part)
    return [part for part in batches if part.dim()] or [part[None] for part in batches]


def _norm(gradient: torch.Tensor) -> torch.Tensor:
    wide = torch.promote_types(gradient.dtype, torch.float32)
    return torch.linalg.vector_norm(gradient.detach(), dtype=wide)[None]


class Nudge(NamedTuple):
    """A rounding error in every weight, which shows how far the job's own steps amplify one."""

    error: float
    after_steps: int


class Watcher:
    def __init__(self, book: Notebook, nudge: Nudge) -> None:
        self._book = book
        self._weights = Weights()
        self._nudge = nudge
        self._nudge_if_due()
        self._thread = 0
        self._passes = 0
        self._has_pass = self._has_update = False  # in this step
        self._rows = 0  # likewise
        self._loss_scale = 1.0
        self._has_scripts = False
        self._book.facts["precision"] = "fp32"
        register_optimizer_step_pre_hook(self._before_update)
        register_optimizer_step_post_hook(self._after_update)
        lasting.before(torch.autograd, "backward", self._before_backward)
        lasting.before(torch.autograd, "grad", self._before_grad)
        lasting.before(torch.amp.GradScaler, "scale", self._before_scaling)
        lasting.before(torch.autocast, "__exit__", self._note_autocast)
        lasting.before(torch, "save", self._note_saved)
        when_imported("safetensors.torch", self._watch_safetensors)
        lasting.before(builtins, "print", self._note_printed)
        # It sees the updates that are compiled, or replayed from a graph.
        finder = StepFinder(self._look_for_unseen_update, lambda: None)
        finder.watch(lasting, lambda: None)

    def note_dropout(self, rate: float) -> None:
        if self._is_watching():
            rates = {*self._book.step.get("dropout", ()), float(rate)}
            self._book.step["dropout"] = sorted(rates)

    def at_exit(self) -> None:
        if not self._thread:
            return
        if self._has_update or self._weights.have_moved() or self._rows:
            self._end_step(may_end_process=False)
        if self._book.steps:
            self._book.save("exit")

    def _is_watching(self) -> bool:
        if state.is_being_traced() or state.is_capturing() or state.is_in_backward():
            return False
        if is_in_compiler() or torch._C._are_functorch_transforms_active():
            return False
        if torch.utils.data.get_worker_info():
            return False
        self._thread = self._thread or threading.get_ident()
        return self._thread == threading.get_ident()

    def _trains(self) -> bool:
        return state.has_made_optimizer or self._passes > 0

    def wrap(self, model: torch.nn.Module, call: Call) -> Call:
        if self._is_watching():
            self._end_step_if_over(model)
            weights = dense_parts(parameters_of(model))
            series = f"first weights: #{structure_of(weights)}"
            for sample in samples(weights):
                self._book.add(series, sketch(sample))
            self._weights.use(parameters_of(model))
            self._has_scripts |= any(isinstance(p, torch.jit.ScriptModule) for p in model.modules())
            self._note_precision(settings.precision_of(model))

        def watched(*args: Any, **kwargs: Any) -> Any:
            if not self._is_watching():
                return call(*args, **kwargs)
            self._end_step_if_over(model)
            is_learning = model.training and torch.is_grad_enabled()
            for batch in _batches_in((args, kwargs)) if is_learning or not self._trains() else ():
                self._book.add("inputs", sketch(sample_of_rows(batch)))
            result = call(*args, **kwargs)
            if not (model.training and self._trains()):
                self._note_outputs(result, is_evaluation=not model.training)
            return result

        return watched

    def _note_outputs(self, result: Any, *, is_evaluation: bool) -> None:
        for output in _batches_in(result)[:1]:
            self._rows += len(output)
            self._book.add(f"outputs: {list(output.shape[1:])}", sketch(sample_of_rows(output)))
            if output.dim() == 3 and not self._trains():  # all that a cache of keys leaves of them
                self._book.add("outputs: at the last place", sketch(sample_of_rows(output[:, -1])))
            if is_evaluation:
                self._book.step["evaluations"] = [1]

    def _before_grad(self, *_: Any, **__: Any) -> None:
        if self._is_watching() and state.has_made_optimizer:
            self._end_step_if_trained()
            self._has_pass = True

    def _before_backward(self, tensors: Any, grad_tensors: Any = None, *_: Any, **__: Any) -> None:
        if not self._is_watching():
            return
        if not self._trains() and "evaluations" not in self._book.step:  # it was no inference
            self._book.step = {k: v for k, v in self._book.step.items() if "outputs" not in k}
            self._rows = 0
        self._end_step_if_trained()
        self._passes += 1
        self._has_pass = True
        losses = tensors_in(tensors)
        if self._passes <= WALKED_PASSES:
            leaves = list(leaves_of(losses))
            self._weights.use(
                [x for x in leaves if isinstance(x, torch.nn.Parameter)] or leaves, trains=True
            )
        if grad_tensors is None:
            total = sum(loss.detach().double().sum().item() for loss in losses)
            self._book.add("losses", [total / self._loss_scale])
        self._loss_scale = 1.0

    def _before_scaling(self, scaler: Any, *_: Any, **__: Any) -> None:
        if scaler.is_enabled() and self._is_watching():
            # A scaler skips its first steps to find its scale, which would shift all the rest.
            scaler._init_scale = min(scaler._init_scale, MAX_LOSS_SCALE)
            self._loss_scale = scaler.get_scale()

    def _before_update(self, optimizer: Any, args: Any, kwargs: Any) -> None:
        if self._is_watching():
            self._weights.use(weights_of(optimizer), trains=True)
            if not _has_closure(args, kwargs):  # an update may overwrite the gradients
                self._note_gradients(optimizer)

    def _after_update(self, optimizer: Any, args: Any, kwargs: Any) -> None:
        if not self._is_watching():
            return
        if _has_closure(args, kwargs):
            self._note_gradients(optimizer)
        for name, values in settings.settings_of(optimizer).items():
            self._book.add(f"optimiser settings: {name}", values)
        self._has_update = True

    def _note_gradients(self, optimizer: Any) -> None:
        # A scaler leaves it to a fused optimiser to unscale the gradients.
        scale = float(getattr(optimizer, "grad_scale", None) or 1)
        series = f"gradients: #{self._weights.structure()}"
        gradients = dense_parts(weight.grad for weight in weights_of(optimizer))
        for sample, norm in zip(samples(gradients), on_host(map(_norm, gradients))):
            self._book.add(series, sketch(sample / scale))
            self._book.add_norm("gradient norms", norm.item() / scale)

    def _note_autocast(self, *_: Any) -> None:
        if not state.is_being_traced():
            self._note_precision(settings.autocast_precision())

    def _note_precision(self, precision: str) -> None:
        facts = self._book.facts
        facts["precision"] = max(facts["precision"], precision, key=settings.PRECISIONS.index)

    def _watch_safetensors(self, module: Any) -> None:
        lasting.before(module, "save_file", self._note_saved)

    def _note_saved(self, *args: Any, **kwargs: Any) -> None:
        if self._thread and self._is_watching():
            saved = [*args, *kwargs.values()]
            content = [x.state_dict() if isinstance(x, torch.nn.Module) else x for x in saved]
            kept = [part for part in dense_parts(tensors_in(content)) if part.is_floating_point()]
            # A fused optimiser keeps its counts in other ways.
            for sample in samples(part for part in kept if part.dim()):
                self._book.add(f"saved tensors: #{len(kept)}", sketch(sample))

    def _note_printed(self, *words: Any, **_: Any) -> None:
        if state.is_being_traced() or self._thread != threading.get_ident():
            return
        text = " ".join(str(word) for word in words if isinstance(word, (str, int, float)))
        for name, number in _METRIC.findall(text):
            self._book.step.setdefault(f"printed metrics: {name.lower()}", []).append(float(number))

    def _look_for_unseen_update(self) -> None:
        if self._is_watching() and not self._has_update and self._weights.have_moved():
            self._end_step()

    def _end_step_if_trained(self) -> None:
        if self._has_update or (self._has_pass and self._weights.have_moved()):
            self._end_step()

    def _end_step_if_over(self, called: torch.nn.Module) -> None:
        if not self._trains():
            if self._rows:
                self._end_step()
        elif called.training or not self._weights.is_any_trained(parameters_of(called)):
            self._end_step_if_trained()

    def _end_step(self, *, may_end_process: bool = True) -> None:
        book = self._book
        series = f"updates: #{self._weights.structure()}"
        book.add_norm("other state", 0)
        for is_trained, move in self._weights.take_moves() if self._trains() else ():
            book.add_norm("update norms" if is_trained else "other state", move.norm().item())
            if is_trained:
                book.add(series, sketch(move))
        book.facts["trains"] = self._trains()
        book.facts["compiles"] = self._has_scripts or state.compilations() > 0
        book.end_step(1 if self._trains() else self._rows)
        self._has_pass = self._has_update = False
        self._rows = 0
        self._nudge_if_due()
        if may_end_process and book.is_full():
            book.facts["planned_rates"] = settings.planned_rates()
            book.end_process()

    def _nudge_if_due(self) -> None:
        if self._nudge.error and self._book.steps == self._nudge.after_steps:
            self._weights.nudge(self._nudge.error)


def _has_closure(args: Any, kwargs: Any) -> bool:
    return any(map(callable, [*args[1:], *kwargs.values()]))
