"""Finds the steps of a PyTorch job that does not mark them.

A step ends with each update by the first optimiser to make one. Where updates cannot be seen, as
when they are compiled, it ends with the first backward pass or compiled call after the weights have
changed. In a job with no optimiser it begins with each call of the first model to be called three
times, or else of a compiled function that has weights. A CUDA graph that replays again and again,
with none of these in between, takes over from them.

In a job that trains, a step holds at least one backward pass. So an evaluation is no step, and
neither is the update of a second group of parameters.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from ..core import state
from ..core.models import Call
from ..core.patches import Patches
from ..core.tensors import parameters_of
from .clock import job_seconds
from .compiled import Compiled, CompiledCalls, is_in_compiler
from .passes import passes
from .updates import UnseenUpdates, weights_of

CALLS_TO_LEAD = 3
REPLAYS_TO_LEAD = 8
MAX_UPDATES_BEFORE_CAPTURE = 15
UNSEEN_UPDATES_TO_LEAD = 2
UNSEEN_UPDATES_TO_TAKE_OVER = 4  # in a row, from an optimiser whose updates were seen
COMPILED_CALLS_TO_TAKE_OVER = 8  # in a row, from a model


class StepFinder:
    def __init__(self, on_step: Callable[[], None], on_new_source: Callable[[], None]) -> None:
        self._on_step = on_step
        self._on_new_source = on_new_source
        self._is_active = True
        self._leader: int | None = None  # the id of what marks the steps
        self._calls: Counter[int] = Counter()
        self._replays = (0, 0)  # a graph's id, and its replays in a row
        self._passes_at_step = 0
        # Of the first optimiser to be seen to update, and until then of the latest.
        self._unseen: UnseenUpdates | None = None
        self._models_running = 0
        self._compiled_calls: Counter[int] = Counter()  # since the last step
        self._is_led_by_compiled = False
        self.backward_passes = 0
        self.updates = 0
        self.loading_peak_bytes: int | None = None  # as the first model was first called

    def watch(self, patches: Patches, on_optimizer: Callable[[], None]) -> None:
        def note_optimizer(optimizer: torch.optim.Optimizer, *_: Any, **__: Any) -> None:
            state.has_made_optimizer = True
            if not self.updates:
                self._unseen = UnseenUpdates(optimizer)
            on_optimizer()

        patches.before(torch.optim.Optimizer, "__init__", note_optimizer)
        patches.before(torch.autograd, "backward", self._before_backward)
        patches.before(torch.autograd, "grad", self._before_backward)
        patches.before(torch.cuda.CUDAGraph, "replay", self._before_replay)
        register_optimizer_step_post_hook(self._after_update)
        CompiledCalls(self._before_compiled).watch(patches)

    def stop(self) -> None:
        # This may run inside the optimiser's loop over its hooks, so that one only goes quiet.
        self._is_active = False

    def wrap(self, model: torch.nn.Module, call: Call) -> Call:
        state.note_devices(parameters_of(model))
        if self.loading_peak_bytes is None and state.gpus():
            self.loading_peak_bytes = torch.cuda.max_memory_allocated(state.gpus()[0])

        def counted(*args: Any, **kwargs: Any) -> Any:
            if state.has_made_optimizer or not self._is_active or state.is_dry_run():
                return call(*args, **kwargs)
            self._models_running += 1
            try:
                return marked(*args, **kwargs)
            finally:
                self._models_running -= 1

        def marked(*args: Any, **kwargs: Any) -> Any:
            self._replays = (0, 0)
            if self._leader is None:
                self._calls[id(model)] += 1
                if self._calls[id(model)] == CALLS_TO_LEAD:
                    self._lead(model)
            if id(model) != self._leader:
                return call(*args, **kwargs)
            passes.note(kwargs)
            self._tick_if_trained(model)
            start_s = job_seconds()
            result = call(*args, **kwargs)
            passes.in_model_s += job_seconds() - start_s
            return result

        return counted

    def _lead(self, source: object) -> None:
        self._leader = id(source)
        self._is_led_by_compiled = isinstance(source, Compiled)
        passes.forget()
        self._on_new_source()

    def _tick(self, source: object) -> None:
        if self._is_active and id(source) == self._leader and not state.is_capturing():
            self._passes_at_step = self.backward_passes
            self._compiled_calls.clear()
            self._on_step()

    def _tick_if_trained(self, source: object) -> None:
        if self.backward_passes == 0 or self.backward_passes > self._passes_at_step:
            self._tick(source)

    def _after_update(self, optimizer: torch.optim.Optimizer, *_: Any) -> None:
        if state.is_being_traced() or not self._is_active or state.is_dry_run():
            return
        state.has_made_optimizer = True
        self._replays = (0, 0)
        self.updates += 1
        if self._unseen is not None:
            self._unseen.note_seen_update()
        if self.updates == 1:
            self._unseen = UnseenUpdates(optimizer)
            state.note_devices(weights_of(optimizer))
            self._lead(optimizer)
        self._tick_if_trained(optimizer)

    def _before_backward(self, *_: Any, **__: Any) -> None:
        if state.is_being_traced() or is_in_compiler():
            return
        if state.is_in_backward() or state.is_capturing() or state.is_dry_run():
            return
        self._replays = (0, 0)
        if not self.updates:
            self._look_for_update()
        self.backward_passes += 1

    def _before_compiled(self, compiled: Compiled) -> None:
        if (
            not self._is_active
            or self._models_running
            or state.is_capturing()
            or state.is_dry_run()
        ):
            return
        if state.has_made_optimizer:
            self._look_for_update()
        elif compiled.has_weights:
            self._compiled_calls[id(compiled)] += 1
            needed = CALLS_TO_LEAD if self._leader is None else COMPILED_CALLS_TO_TAKE_OVER
            if self._compiled_calls[id(compiled)] == needed and not self._is_led_by_compiled:
                self._lead(compiled)
            self._tick_if_trained(compiled)
        if state.has_made_optimizer or self._leader == id(compiled):
            self._replays = (0, 0)  # the compiler's own graphs do not take over

    def _look_for_update(self) -> None:
        unseen = self._unseen
        if unseen is None or not self._is_active or not unseen.find():
            return
        needed = UNSEEN_UPDATES_TO_TAKE_OVER if self.updates else UNSEEN_UPDATES_TO_LEAD
        optimizer = unseen.optimizer()
        if unseen.in_a_row == needed and self._leader != id(self) and optimizer is not None:
            state.note_devices(weights_of(optimizer))
            self._lead(self)
        self._tick(self)

    def _before_replay(self, graph: torch.cuda.CUDAGraph) -> None:
        if state.is_dry_run():
            return
        # Later on, such a run of replays is an evaluation or a rollout.
        may_lead = self.updates <= MAX_UPDATES_BEFORE_CAPTURE
        if self._is_active and may_lead and id(graph) != self._leader:
            last, count = self._replays
            self._replays = (id(graph), count + 1 if last == id(graph) else 1)
            if self._replays[1] == REPLAYS_TO_LEAD:
                self._lead(graph)
        self._tick(graph)
