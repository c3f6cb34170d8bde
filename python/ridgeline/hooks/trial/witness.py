"""Notes what a job computes in its first steps, for src/tune/numerics.cpp to compare."""

from __future__ import annotations

import functools
import math
import time
from typing import TYPE_CHECKING, Any

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils.data.dataloader import _BaseDataLoaderIter

from ..models import tensors_in
from ..steps import is_being_traced
from . import files

if TYPE_CHECKING:
    from ..models import Call

MOST_NOTES = 64
MOST_TENSORS = 4
SAMPLED_VALUES = 256


def _is_dense(tensor: torch.Tensor) -> bool:
    is_real = tensor.layout == torch.strided and not (tensor.is_complex() or tensor.is_nested)
    return is_real and type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.numel() > 0


def _sample(tensor: torch.Tensor) -> list[float]:
    """Values from all over a tensor. The prime stride falls in step with no row."""
    count = min(tensor.numel(), SAMPLED_VALUES)
    places = torch.arange(count, device=tensor.device) * 2_654_435_761 % tensor.numel()
    return tensor.detach().reshape(-1)[places].double().tolist()


def _samples(value: Any) -> list[dict[str, Any]]:
    dense = list(filter(_is_dense, tensors_in(value)))[:MOST_TENSORS]
    return [
        {"shape": str(list(x.shape)), "is_exact": not x.is_floating_point(), "values": _sample(x)}
        for x in dense
    ]


def _random_state() -> list[list[int]]:
    on_gpu = [torch.cuda.get_rng_state()] if torch.cuda.is_initialized() else []
    return [state.tolist() for state in (torch.get_rng_state(), *on_gpu)]


class Witness:
    def __init__(self) -> None:
        self.is_watching = True
        self.first_call_s = math.nan
        self.notes: dict[str, Any] = {"is_random": False, "weights": []}
        self.notes.update(losses=[], gradient_norms=[], calls=[], batches=[])
        self._watch_losses()
        self._watch_batches()
        register_optimizer_step_pre_hook(self._before_update)

    def _wants(self, kind: str) -> bool:
        if not self.is_watching or is_being_traced() or len(self.notes[kind]) >= MOST_NOTES:
            return False
        return not (torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())

    def note_weights(self, model: torch.nn.Module, call: Call) -> Call:
        """Goes before the fixes, which may cast them."""
        if not self.notes["weights"]:
            self.notes["weights"] = _samples(list(model.parameters()))
            self.first_call_s = time.perf_counter()
            files.begin()
        return call

    def watch_calls(self, _model: torch.nn.Module, call: Call) -> Call:
        def watched(*args: Any, **kwargs: Any) -> Any:
            if not self._wants("calls"):
                return call(*args, **kwargs)
            inputs, state = _samples((args, kwargs)), _random_state()
            result = call(*args, **kwargs)
            self.notes["is_random"] |= _random_state() != state
            self.notes["calls"].append({"inputs": inputs, "outputs": _samples(result)})
            return result

        return watched

    def _watch_losses(self) -> None:
        plain_backward = torch.autograd.backward

        @functools.wraps(plain_backward)
        def backward(tensors: Any, *args: Any, **kwargs: Any) -> None:
            is_outermost = torch._C._current_graph_task_id() == -1
            if is_outermost and self._wants("losses"):
                self.notes["losses"].append(sum(x.mean().item() for x in tensors_in(tensors)))
            plain_backward(tensors, *args, **kwargs)

        torch.autograd.backward = backward

    def _before_update(self, optimizer: torch.optim.Optimizer, *_: Any) -> None:
        if not self._wants("gradient_norms"):
            return
        gradients = [p.grad for group in optimizer.param_groups for p in group["params"]]
        norms = [g.float().norm().item() for g in gradients if g is not None and _is_dense(g)]
        self.notes["gradient_norms"].append(math.hypot(*norms))

    def _watch_batches(self) -> None:
        plain_next = _BaseDataLoaderIter.__next__

        def next_batch(iterator: Any) -> Any:
            batch = plain_next(iterator)
            if self._wants("batches"):
                self.notes["batches"].append(_samples(batch))
            return batch

        _BaseDataLoaderIter.__next__ = next_batch
