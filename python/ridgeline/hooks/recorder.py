"""Records a few steps of a PyTorch job, and times its real step with no profiler.

The plan is a generator that is resumed once for each step: warm up, time briefly, profile, and then
time at length. So a job of twenty steps gets a recording, and a longer one a steadier figure, with
the power limit in force. A job that generates is recorded again from its next prompt, if one comes.
"""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Generator
from typing import Any

import torch

from .accesses import AccessLog
from .captures import captures
from .passes import passes
from .spool import save
from .steps import StepFinder, is_distributed
from .stopwatch import Stopwatch, compilations, synchronized_seconds

WARM_UP_STEPS = 3
PROFILED_STEPS = 3
MOST_TOKENS_TO_A_PROMPT = 1024


def _quietly(act: Callable[[], None]) -> None:
    """The profiler's warnings are about our use of it, and mean nothing to the user."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        act()


class Recorder:
    """Leaves STEM.trace and STEM.facts (see src/record/spool.h)."""

    def __init__(self, stem: str) -> None:
        self._stem = stem
        self._facts: dict[str, Any] = {"recorder": "torch"}
        self._has_trace = False
        self._stopwatch = Stopwatch(self._facts)
        self._plan = self._run()
        self.steps = 0
        self.is_done = False

    def step(self) -> None:
        """Call at the same point of every step."""
        self.steps += 1
        self._stopwatch.step()
        try:
            next(self._plan)
        except StopIteration:
            self.is_done = True

    def close(self) -> bool:
        """Ends the recording wherever it is. True if there is one."""
        self._plan.close()
        self._save_facts(complete=True)
        return self._has_trace

    def _run(self) -> Generator[None, None, None]:
        for _ in range(WARM_UP_STEPS):
            yield
        yield from self._stopwatch.settle()
        with captures.marking_replays():
            yield from self._profile()
        if os.environ.get("RIDGELINE_TENSORS") and not compilations():
            with AccessLog() as log:
                yield
            save("accesses", {"ops": log.ops}, self._stem)
        yield from self._stopwatch.time_at_length()
        if passes.generates and (yield from self._reach_prompt()):
            with captures.marking_replays():
                yield from self._profile(from_prompt=True)
            yield from self._stopwatch.time_at_length()
        self._save_facts(complete=True)

    @staticmethod
    def _reach_prompt() -> Generator[None, None, bool]:
        for _ in range(MOST_TOKENS_TO_A_PROMPT):
            if passes.is_prompt:
                break
            yield
        return passes.is_prompt

    def _profile(self, *, from_prompt: bool = False) -> Generator[None, None, None]:
        if torch.autograd._profiler_enabled():
            raise RuntimeError("the job is running a profiler of its own")
        activities = [torch.profiler.ProfilerActivity.CPU]
        if torch.cuda.is_initialized():
            activities.append(torch.profiler.ProfilerActivity.CUDA)
        steps = PROFILED_STEPS + from_prompt
        schedule = torch.profiler.schedule(wait=0, warmup=1, active=steps, repeat=1)
        follows_memory = bool(os.environ.get("RIDGELINE_MEMORY"))
        profiler = torch.profiler.profile(
            activities=activities,
            schedule=schedule,
            record_shapes=True,
            on_trace_ready=self._save,
            profile_memory=follows_memory,
            with_stack=follows_memory,
        )
        _quietly(profiler.start)
        try:
            if not from_prompt:
                yield
            elif torch.cuda.is_initialized():
                torch.ones(1, device="cuda")  # a profile's first launch is slow
            synchronized_seconds()  # or the trace opens on kernels with no launch
            _quietly(profiler.step)
            # Left attached, CUPTI slows every later launch. Asked any sooner, Kineto detaches it
            # from an earlier profile in the middle of this one.
            os.environ.setdefault("TEARDOWN_CUPTI", "1")
            for _ in range(steps):
                yield
                _quietly(profiler.step)
        finally:
            _quietly(profiler.stop)

    def _save(self, profiler: torch.profiler.profile) -> None:
        profiler.export_chrome_trace(f"{self._stem}.trace")
        self._has_trace = True
        captures.save(self._stem)
        if is_distributed():
            self._facts["rank"] = self._rank()
        if torch.cuda.is_initialized():
            device = torch.cuda.get_device_properties(torch.cuda.current_device())
            self._facts["uuid"] = str(getattr(device, "uuid", ""))
            self._facts["peak_allocated_bytes"] = torch.cuda.max_memory_allocated()
            self._facts["resident_bytes"] = torch.cuda.memory_allocated()
            self._facts["loading_peak_bytes"] = StepFinder.loading_peak_bytes
        self._save_facts(complete=False)

    def _save_facts(self, *, complete: bool) -> None:
        if not self._has_trace or self._facts.get("complete"):
            return
        self._facts.update(complete=complete, decodes_per_prompt=passes.decodes_per_prompt or None)
        save("facts", self._facts, self._stem)

    @staticmethod
    def _rank() -> int | None:
        return torch.distributed.get_rank() if is_distributed() else None
