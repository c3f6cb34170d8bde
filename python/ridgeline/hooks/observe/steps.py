"""Finds the steps of a PyTorch job that does not mark them.

A step ends with each update by the first optimiser to make one. Where updates cannot be seen, as
when they are compiled, it ends with the first backward pass after the weights have changed. In a
job with no optimiser it begins with each call of the first model to be called three times. A CUDA
graph that replays again and again, with none of these in between, takes over from them.

In a job that trains, a step holds at least one backward pass. So an evaluation is no step, and
neither is the update of a second group of parameters.
"""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from ..core import state
from ..core.models import Call
from ..core.patches import Patches
from .passes import passes

CALLS_TO_LEAD = 3
REPLAYS_TO_LEAD = 8
MOST_UPDATES_BEFORE_CAPTURE = 15
UNSEEN_UPDATES_TO_LEAD = 2


def _weights_of(optimizer: torch.optim.Optimizer) -> list[torch.Tensor]:
    return [weight for group in optimizer.param_groups for weight in group["params"]]


class StepFinder:
    def __init__(self, on_step: Callable[[], None], on_new_source: Callable[[], None]) -> None:
        self._on_step = on_step
        self._on_new_source = on_new_source
        self._is_active = True
        self._leader: int | None = None  # the id of what marks the steps
        self._calls: Counter[int] = Counter()
        self._replays = (0, 0)  # a graph's id, and its replays in a row
        self._passes_at_step = 0
        self._optimizer: Any = None  # the latest, until an update is seen
        self._weights_version = 0
        self._unseen_updates = 0
        self.backward_passes = 0
        self.updates = 0
        self.loading_peak_bytes: int | None = None  # as the first model was first called

    def watch(self, patches: Patches, on_optimizer: Callable[[], None]) -> None:
        def note_optimizer(optimizer: torch.optim.Optimizer, *_: Any, **__: Any) -> None:
            state.has_made_optimizer = True
            self._optimizer = None if self.updates else optimizer
            on_optimizer()

        patches.before(torch.optim.Optimizer, "__init__", note_optimizer)
        patches.before(torch.autograd, "backward", self._before_backward)
        patches.before(torch.autograd, "grad", self._before_backward)
        patches.before(torch.cuda.CUDAGraph, "replay", self._before_replay)
        register_optimizer_step_post_hook(self._after_update)

    def stop(self) -> None:
        # This may run inside the optimiser's loop over its hooks, so that one only goes quiet.
        self._is_active = False

    def wrap(self, model: torch.nn.Module, call: Call) -> Call:
        state.note_devices(model.parameters())
        if self.loading_peak_bytes is None and state.gpus():
            self.loading_peak_bytes = torch.cuda.max_memory_allocated(state.gpus()[0])

        def counted(*args: Any, **kwargs: Any) -> Any:
            if state.has_made_optimizer or not self._is_active:
                return call(*args, **kwargs)
            self._replays = (0, 0)
            if self._leader is None:
                self._calls[id(model)] += 1
                if self._calls[id(model)] == CALLS_TO_LEAD:
                    self._lead(model)
            if id(model) != self._leader:
                return call(*args, **kwargs)
            passes.note(kwargs)
            self._tick_if_trained(model)
            start_s = time.perf_counter()
            result = call(*args, **kwargs)
            passes.in_model_s += time.perf_counter() - start_s
            return result

        return counted

    def _lead(self, source: object) -> None:
        self._leader = id(source)
        passes.forget()
        self._on_new_source()

    def _tick(self, source: object) -> None:
        if self._is_active and id(source) == self._leader and not state.is_capturing():
            self._passes_at_step = self.backward_passes
            self._on_step()

    def _tick_if_trained(self, source: object) -> None:
        if self.backward_passes == 0 or self.backward_passes > self._passes_at_step:
            self._tick(source)

    def _after_update(self, optimizer: torch.optim.Optimizer, *_: Any) -> None:
        if state.is_being_traced() or not self._is_active:
            return
        state.has_made_optimizer = True
        self._replays = (0, 0)
        self.updates += 1
        if self.updates == 1:
            self._optimizer = None
            state.note_devices(_weights_of(optimizer))
            self._lead(optimizer)
        self._tick_if_trained(optimizer)

    def _before_backward(self, *_: Any, **__: Any) -> None:
        is_nested = not state.is_being_traced() and torch._C._current_graph_task_id() != -1
        if state.is_being_traced() or is_nested or state.is_capturing():
            return
        self._replays = (0, 0)
        if self._optimizer is not None and self._is_active:
            self._look_for_update(_weights_of(self._optimizer))
        self.backward_passes += 1

    def _look_for_update(self, weights: list[torch.Tensor]) -> None:
        version = sum(weight._version for weight in weights)
        if version == self._weights_version:
            return
        self._weights_version = version
        self._unseen_updates += 1
        if self._unseen_updates == UNSEEN_UPDATES_TO_LEAD:
            state.note_devices(weights)
            self._lead(self)
        self._tick(self)

    def _before_replay(self, graph: torch.cuda.CUDAGraph) -> None:
        # Later on, or for a graph of our own, such a run of replays is an evaluation or a rollout.
        may_lead = self.updates <= MOST_UPDATES_BEFORE_CAPTURE and not state.first_time_calls
        if self._is_active and may_lead and id(graph) != self._leader:
            last, count = self._replays
            self._replays = (id(graph), count + 1 if last == id(graph) else 1)
            if self._replays[1] == REPLAYS_TO_LEAD:
                self._lead(graph)
        self._tick(graph)
