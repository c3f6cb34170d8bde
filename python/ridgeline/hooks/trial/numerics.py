"""Notes what a job computes in its first steps, for src/search/tune/numerics.cpp to compare."""

from __future__ import annotations

import math
import os
import time
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils.data.dataloader import _BaseDataLoaderIter

from ..core.models import Call
from ..core.patches import Function, lasting
from ..core.state import gpus, is_being_traced, is_capturing, is_in_backward
from ..core.tensors import local_part, parameters_of, tensors_in
from .tokens import NextTokens

MAX_NOTES = 64
MAX_TENSORS = 4
SAMPLED_VALUES = 256
NUDGE = 2**-10  # a rounding error of tf32


def _dense_parts(value: Any) -> list[torch.Tensor]:
    parts = map(local_part, tensors_in(value))
    return [part for part in parts if part is not None and part.numel() and not part.is_complex()]


def _sample(tensor: torch.Tensor) -> list[float]:
    """Values from all over a tensor. The prime stride falls in step with no row."""
    count = min(tensor.numel(), SAMPLED_VALUES)
    places = torch.arange(count, device=tensor.device) * 2_654_435_761 % tensor.numel()
    return tensor.detach().reshape(-1)[places].double().tolist()


def _samples(value: Any) -> list[dict[str, Any]]:
    dense = _dense_parts(value)[:MAX_TENSORS]
    return [
        {"shape": str(list(x.shape)), "is_exact": not x.is_floating_point(), "values": _sample(x)}
        for x in dense
    ]


def _random_state() -> list[list[int]]:
    on_gpu = map(torch.cuda.get_rng_state, gpus())
    return [state.tolist() for state in (torch.get_rng_state(), *on_gpu)]


def _nudge(model: torch.nn.Module) -> None:
    """Shows how far the job's own steps amplify rounding. It draws no random numbers."""
    for weight in _dense_parts(list(parameters_of(model))):
        if weight.is_floating_point():
            places = torch.arange(weight.numel(), device=weight.device).view_as(weight)
            weight.detach().mul_(1 + NUDGE * places.square().remainder(1009).cos())


class NumericsRecorder:
    def __init__(self) -> None:
        self.is_watching = True
        self.first_call_s = math.nan
        self.tokens = NextTokens()
        self.notes: dict[str, Any] = {"is_random": False, "weights": []}
        self.notes.update(losses=[], gradient_norms=[], calls=[], batches=[])
        lasting.before(torch.autograd, "backward", self._note_loss)
        lasting.add(_BaseDataLoaderIter, "__next__", self._watch_batches)
        register_optimizer_step_pre_hook(self._before_update)

    def _wants(self, kind: str) -> bool:
        if not self.is_watching or is_being_traced() or len(self.notes[kind]) >= MAX_NOTES:
            return False
        return not is_capturing()

    def note_weights(self, model: torch.nn.Module, call: Call) -> Call:
        """Goes before the fixes, which may cast them."""
        if not self.notes["weights"]:
            self.notes["weights"] = _samples(list(parameters_of(model)))
            self.first_call_s = time.perf_counter()
        if os.environ.get("RIDGELINE_NUDGE"):
            _nudge(model)
        return call

    def watch_calls(self, _model: torch.nn.Module, call: Call) -> Call:
        def watched(*args: Any, **kwargs: Any) -> Any:
            if not self._wants("calls"):
                return call(*args, **kwargs)
            if batch := [x for x in tensors_in((args, kwargs)) if x.dim()]:
                self.notes["batch_size"] = len(batch[0])
            inputs, state = _samples((args, kwargs)), _random_state()
            result = call(*args, **kwargs)
            self.notes["is_random"] |= _random_state() != state
            self.notes["calls"].append({"inputs": inputs, "outputs": _samples(result)})
            return result

        return watched

    def _note_loss(self, tensors: Any, *_: Any, **__: Any) -> None:
        if self._wants("losses") and not is_in_backward():
            self.notes["losses"].append(sum(x.mean().item() for x in tensors_in(tensors)))

    def _before_update(self, optimizer: torch.optim.Optimizer, *_: Any) -> None:
        # A scaler leaves it to a fused optimiser to unscale the gradients, or to skip the step.
        if not self._wants("gradient_norms") or getattr(optimizer, "found_inf", None):
            return
        scale = float(getattr(optimizer, "grad_scale", None) or 1)
        gradients = [p.grad for group in optimizer.param_groups for p in group["params"]]
        norms = [g.float().norm().item() for g in _dense_parts(gradients)]
        self.notes["gradient_norms"].append(math.hypot(*norms) / scale)

    def _watch_batches(self, plain: Function) -> Function:
        def next_batch(iterator: Any) -> Any:
            batch = plain(iterator)
            if self._wants("batches"):
                self.notes["batches"].append(_samples(batch))
            return batch

        return next_batch
