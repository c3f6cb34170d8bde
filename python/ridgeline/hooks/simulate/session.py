"""Wires the simulation together, follows the job's steps, and ends it once they are known."""

from __future__ import annotations

import atexit
import os
import statistics
import sys
import threading
from typing import Any, NoReturn

import torch

from .. import appliers
from ..core.models import Call, ModelCalls
from ..core.patches import APPLIES, Function, lasting
from ..core.settings import Settings
from ..core.spool import save
from ..observe.steps import StepFinder
from . import (
    autocast,
    changes,
    compiled,
    composites,
    cuda,
    deepspeed_ops,
    distributed,
    loading,
    notes,
    own_work,
    places,
    plans,
    tensors,
    triton_kernels,
    uploads,
    weights,
)
from .clock import own_ns
from .device import device, handlers
from .log import Entry, log
from .shortcuts import Plan
from .target import probe, target
from .whole_run import WholeRun

# Several steps show how batches vary, and what happens only now and then.
MIN_STEPS = 3
MAX_STEPS = 40
ENOUGH_LAUNCHES = 30_000
ENOUGH_NS = 4e9
MAX_LAUNCHES = 100_000  # past these even one step is enough
MAX_LAUNCHES_WITH_NO_STEP = 1_000_000
MAX_SKIPPING_S = 45
_SCANS = 3  # that it has time for besides: of the steps, the validation and the test

_SIMULATED = (
    "Nothing ran on a GPU: every time is modelled, but for data loading and the job's own work, "
    "which were timed on this machine."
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
        self._launches: list[int] = []  # of each step
        self._last_launches = self._first_ns = 0
        self._resident_bytes = 0
        self._failure: BaseException | None = None
        self._run = WholeRun(self._limit_skipping, self._finish)
        self._timer = threading.Timer(MAX_SKIPPING_S, self._finish)
        self._exploring: Plan | None = None  # once the steps have been timed
        self._finder = StepFinder(self._on_step, self._start_over)
        self._finder.watch(lasting, lambda: None)
        changed = changes.install(probe) if probe else []
        fixed = appliers.wraps_for(settings.apply)
        _Models([*changed, *fixed, self._run.wrap, self._finder.wrap])
        places.watch_modules(self._run.note_module)
        device.on_launch = self._check_progress
        lasting.before(torch.autograd, "backward", self._run.note_backward)
        lasting.before(sys, "excepthook", self._note_failure)
        uploads.watch(self._before_upload, self._before_program)
        atexit.register(self._at_exit)

    def _start_over(self) -> None:
        log.end_step()
        self._timer.cancel()
        self._run.start_over()
        self._steps, self._launches, log.is_keeping, self._exploring = [], [], False, None

    def _on_step(self) -> None:
        if os.getpid() != self._process:
            return
        entries = log.end_step()
        plans.end_step()
        self._run.note_step()
        if self._exploring is None:
            self._keep_step(entries)
        self._last_launches = log.launches
        if self._exploring is not None and next(self._exploring, True):
            self._finish()
        log.leave()

    def _keep_step(self, entries: list[Entry]) -> None:
        if self._run.steps == 1:
            self._first_ns, log.is_keeping = own_ns(), probe is None
            if log.is_keeping:
                own_work.start(log.excuse)
        else:
            self._steps.append(entries)
            self._launches.append(log.launches - self._last_launches)
        self._resident_bytes = log.allocator.allocated_bytes
        if self._has_enough():
            if not self._save_steps():
                notes.end_job(1)
            self._exploring = self._run.explore()

    def _has_enough(self) -> bool:
        steps, launches = len(self._steps), sum(self._launches)
        if steps >= MAX_STEPS or launches >= MAX_LAUNCHES:
            return True
        if probe:  # whose growth shows in the steps that follow
            return steps >= (1 if self._finder.updates else MIN_STEPS)
        if steps < MIN_STEPS:
            return False
        # One long step does not show how often it comes.
        usual = statistics.median_low(self._launches)
        if sum(count > 2 * usual for count in self._launches) == 1:
            return False
        return launches >= ENOUGH_LAUNCHES or own_ns() > self._first_ns + ENOUGH_NS

    def _check_progress(self) -> None:
        launches = log.launches - self._last_launches
        if self._run.is_skipping and launches > MAX_LAUNCHES:
            self._finish()
        if launches > MAX_LAUNCHES_WITH_NO_STEP:
            notes.refuse(
                "it ran a million ops and took no step, as a loop that waits on data would"
            )

    def _limit_skipping(self) -> None:
        """What a job does after its training may take any time, or wait for its user."""
        self._timer = threading.Timer(MAX_SKIPPING_S + _SCANS * target.scan_s, self._finish)
        self._timer.daemon = True
        self._timer.start()

    def _before_upload(self) -> None:
        if self._run.steps == 0 and not notes.has_stand_ins():
            return  # nothing has been made up yet
        reason = "it sends data over the network, which may hold made-up values"
        is_early = len(self._steps) < MIN_STEPS and self._exploring is None
        if os.getpid() != self._process or is_early:
            notes.refuse(f"{reason}. Turn off its loggers and uploads")
        self._end_early(reason)

    def _before_program(self) -> None:
        if self._exploring is not None and os.getpid() == self._process:
            self._end_early("it starts another program, which may send made-up values away")

    def _end_early(self, reason: str) -> NoReturn:
        line = places.current_line()[0]
        notes.note("ended-early", f"The job was ended at {line}, where {reason}.")
        if self._exploring is None and not self._save_steps():
            notes.end_job(1)
        self._finish()

    def _finish(self) -> NoReturn:
        self._run.save(is_final=True)
        notes.end_job(0)

    def _save_steps(self) -> bool:
        own_work.stop()
        log.is_keeping = False
        if not any(self._launches):
            notes.explain_failure("its steps run nothing on the GPU. Tell it to use `cuda`.")
            return False
        appliers.announce()
        notes.note("simulated", _SIMULATED)
        facts = {
            "recorder": "simulated",
            "resident_bytes": self._resident_bytes,
            "loading_peak_bytes": self._finder.loading_peak_bytes,
            "batch": self._run.describe_steps()["batch"],
            "batch_period_ms": loading.batch_period_ms(len(self._steps)),
        }
        plans.settle(len(self._steps), self._run.run_steps)
        content = {
            "ridgeline": facts,
            "distributedInfo": {"world_size": distributed.world_size},
            "calls": log.calls,
            "steps": self._steps,
        }
        if probe is None:
            save("log", content, os.path.join(os.environ["RIDGELINE_SPOOL"], "simulated"))
        self._run.save()
        return True

    def _note_failure(self, _kind: Any, error: BaseException, _traceback: Any) -> None:
        self._failure = error
        if self._run.is_skipping and not isinstance(error, KeyboardInterrupt):
            notes.note_failure_when_steered(error)
            self._finish()

    def _at_exit(self) -> None:
        own_work.stop()
        if os.getpid() != self._process or isinstance(self._failure, KeyboardInterrupt):
            return
        if self._run.is_skipping:
            self._run.note_exit()
            self._finish()
        if type(self._failure).__name__ == "ChildFailedError":
            return  # this is torchrun, whose rank has said why
        if self._failure is not None:
            # Its text may quote a token, and a recording is made to be shared.
            failure = f"{type(self._failure).__name__}, at {places.line_of(self._failure)}."
            if len(self._steps) < MIN_STEPS and self._exploring is None:
                notes.explain_failure(f"it failed with {failure}")
                return
            notes.note("failed", f"After {self._run.steps} steps the job failed with {failure}")
        if not self._steps and log.launches > 0:
            notes.explain_failure("it ended before two updates, or four calls of a model.")
        elif self._steps and (self._exploring is not None or self._save_steps()):
            if self._failure is None:
                self._run.note_end()
            self._run.save(is_final=True)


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
    triton_kernels.install()
    deepspeed_ops.install()
    torch.set_num_threads(1)  # a pool that waits for cores would spoil the timing of the host
    handlers["profiler::_record_function_enter_new"] = _annotate
    handlers["profiler::_record_function_exit"] = _end_annotation
    lasting.add(threading.Thread, "_bootstrap_inner", _in_each_thread, APPLIES)
    atexit.register(torch._C._pop_torch_dispatch_stack, None)
    torch._C._push_on_torch_dispatch_stack(device)
    autocast.enter_thread()
    Session(Settings.from_environment())
