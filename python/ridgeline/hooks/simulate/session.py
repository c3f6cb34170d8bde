"""Wires the simulation together, follows the job's steps, and ends it once they are known."""

from __future__ import annotations

import atexit
import os
import statistics
import sys
import threading
from typing import Any

import torch

from .. import appliers
from ..core.models import Call, ModelCalls
from ..core.patches import APPLIES, Function, lasting
from ..core.settings import Settings
from ..core.spool import save
from ..observe.steps import StepFinder
from . import (
    autocast,
    compiled,
    composites,
    cuda,
    distributed,
    loading,
    notes,
    places,
    tensors,
    uploads,
    weights,
)
from .clock import own_ns
from .device import device, handlers
from .log import Entry, log
from .storages import tensors_in

# Several steps show how batches vary, and what happens only now and then.
MIN_STEPS = 3
MAX_STEPS = 40
ENOUGH_LAUNCHES = 30_000
ENOUGH_NS = 4e9
MAX_LAUNCHES = 100_000  # past these even one step is enough
MAX_LAUNCHES_WITH_NO_STEP = 1_000_000

_SIMULATED = (
    "Nothing ran on a GPU: every time is modelled, but for data loading and the job's own work, "
    "which were timed on this machine. What the job does only after its first steps is not seen."
)


class _Models(ModelCalls):
    """No compiler runs, so the patches can stay. Moving them would count as the job's own time."""

    def _run(self, call: Call, args: Any, kwargs: Any) -> Any:
        self._thread.is_in_model = True
        try:
            return call(*args, **kwargs)
        finally:
            self._thread.is_in_model = False


class Session:
    def __init__(self, settings: Settings) -> None:
        self._process = os.getpid()
        self._steps: list[list[Entry]] = []
        self._batches: list[int] = []
        self._launches: list[int] = []  # of each step
        self._last_launches = self._first_ns = 0
        self._resident_bytes = 0
        self._failure: BaseException | None = None
        self._finder = StepFinder(self._on_step, self._start_over)
        self._finder.watch(lasting, lambda: None)
        _Models([*appliers.wraps_for(settings.apply), self._note_batch, self._finder.wrap])
        device.on_launch = self._check_progress
        lasting.before(sys, "excepthook", self._note_failure)
        uploads.watch(self._before_upload)
        atexit.register(self._at_exit)

    def _note_batch(self, _model: torch.nn.Module, call: Call) -> Call:
        def noted(*args: Any, **kwargs: Any) -> Any:
            inputs = tensors_in([*args, *kwargs.values()])
            if inputs and inputs[0].dim() > 0:
                self._batches.append(inputs[0].shape[0])
            return call(*args, **kwargs)

        return noted

    def _start_over(self) -> None:
        log.end_step()
        self._steps, self._launches, log.is_keeping = [], [], False

    def _on_step(self) -> None:
        if os.getpid() != self._process:
            return
        is_first = not log.is_keeping
        entries = log.end_step()
        if is_first:
            self._first_ns, self._batches = own_ns(), []
        else:
            self._steps.append(entries)
            self._launches.append(log.launches - self._last_launches)
        self._resident_bytes, self._last_launches = log.allocator.allocated_bytes, log.launches
        if self._has_enough():
            notes.end_job(0 if self._save() else 1)
        log.leave()

    def _has_enough(self) -> bool:
        steps, launches = len(self._steps), sum(self._launches)
        if steps >= MAX_STEPS or launches >= MAX_LAUNCHES:
            return True
        if steps < MIN_STEPS:
            return False
        # One long step does not show how often it comes.
        usual = statistics.median_low(self._launches)
        if sum(count > 2 * usual for count in self._launches) == 1:
            return False
        return launches >= ENOUGH_LAUNCHES or own_ns() > self._first_ns + ENOUGH_NS

    def _check_progress(self) -> None:
        if log.launches > self._last_launches + MAX_LAUNCHES_WITH_NO_STEP:
            notes.refuse(
                "it ran a million ops and took no step, as a loop that waits on data would"
            )

    def _before_upload(self) -> None:
        if not log.is_keeping and not notes.has_stand_ins():
            return  # nothing has been made up yet
        reason = "it sends data over the network, which may hold made-up values"
        if os.getpid() != self._process or len(self._steps) < MIN_STEPS:
            notes.refuse(f"{reason}. Turn off its loggers and uploads")
        line = places.current_line()[0]
        notes.note("ended-early", f"The job was ended at {line}, where {reason}.")
        notes.end_job(0 if self._save() else 1)

    def _save(self) -> bool:
        if not any(self._launches):
            notes.explain_failure("its steps run nothing on the GPU. Tell it to use `cuda`.")
            return False
        appliers.announce()
        notes.note("simulated", _SIMULATED)
        facts = {
            "recorder": "simulated",
            "peak_allocated_bytes": log.allocator.peak_bytes,
            "resident_bytes": self._resident_bytes,
            "loading_peak_bytes": self._finder.loading_peak_bytes,
            "batch": max(self._batches, default=None),
            "batch_period_ms": loading.batch_period_ms(len(self._steps)),
            "notes": notes.all_notes(),
        }
        content = {
            "ridgeline": facts,
            "distributedInfo": {"world_size": distributed.world_size},
            "calls": log.calls,
            "steps": self._steps,
        }
        save("log", content, os.path.join(os.environ["RIDGELINE_SPOOL"], "simulated"))
        return True

    def _note_failure(self, _kind: Any, error: BaseException, _traceback: Any) -> None:
        self._failure = error

    def _at_exit(self) -> None:
        if os.getpid() != self._process or isinstance(self._failure, KeyboardInterrupt):
            return
        if self._failure is not None:
            # Its text may quote a token, and a recording is made to be shared.
            failure = f"{type(self._failure).__name__}, at {places.line_of(self._failure)}."
            if len(self._steps) < MIN_STEPS:
                notes.explain_failure(f"it failed with {failure}")
                return
            notes.note(
                "failed", f"After {len(self._steps) + 1} steps the job failed with {failure}"
            )
        if self._steps:
            self._save()
        elif log.launches > 0:
            notes.explain_failure("it ended before two updates, or four calls of a model.")


def _annotate(op: Any, name: str, *args: Any) -> Any:
    if name.startswith("Optimizer."):
        log.arrive()  # the time until now is the job's own
    shown = name.replace("ProfilerStep", "profiler's step")  # the steps are ours to mark
    log.thread.annotations.append((shown, "user_annotation", object()))
    return op(name, *args)


def _end_annotation(op: Any, *args: Any) -> None:
    if log.thread.annotations and log.thread.annotations.pop()[0].startswith("Optimizer."):
        log.leave()
    op(*args)


def _in_each_thread(plain: Function) -> Function:
    def run(thread: threading.Thread) -> None:
        autocast.enter_thread()
        with device.on():
            plain(thread)

    return run


def start() -> None:
    for part in (cuda, tensors, autocast, composites, weights, loading, compiled, distributed):
        part.install()
    torch.set_num_threads(1)  # a pool that waits for cores would spoil the timing of the host
    places.watch_modules()
    handlers["profiler::_record_function_enter_new"] = _annotate
    handlers["profiler::_record_function_exit"] = _end_annotation
    lasting.add(threading.Thread, "_bootstrap_inner", _in_each_thread, APPLIES)
    atexit.register(torch._C._pop_torch_dispatch_stack, None)
    torch._C._push_on_torch_dispatch_stack(device)
    autocast.enter_thread()
    Session(Settings.from_environment())
