"""Records a PyTorch job: a few steps in detail, and then a run profile of all the rest.

The plan is a generator that is resumed once for each step: warm up, time briefly, profile, and then
keep the run profile. So a job of twenty steps gets a recording, and a longer one a true mean. A job
that generates has its tokens timed apart, and is profiled again from its next prompt, if one comes.
"""

from __future__ import annotations

import contextlib
import time
from collections.abc import Generator
from typing import Any

import torch

from ..core import state
from ..core.messages import warn
from ..core.settings import Settings
from ..core.spool import note_progress, save
from .accesses import AccessLog
from .loaders import Loaders
from .memory_growth import MemoryGrowth
from .passes import passes
from .profiler_conflicts import ProfilerInUse, conflicts
from .pulse import watch
from .run_profile import RunProfile
from .slow_settings import note_slow_settings
from .steps import StepFinder
from .stopwatch import Stopwatch
from .window import Window

WARM_UP_STEPS = 3
PROFILED_STEPS = 3
MAX_TOKENS_TO_A_PROMPT = 1024

# Before a recording counts as complete, its run profile covers this much.
MIN_RUN_PROFILE_S = 6
MIN_RUN_PROFILE_STEPS = 8
MAX_RUN_PROFILE_S = 20  # to reach those steps, or to cover a whole epoch
DISTRIBUTED_RUN_PROFILE_STEPS = 40

OWN_PROFILER = (
    "The job runs a profiler of its own, so this recording has no ops or kernels. Give that "
    "profiler's trace to `ridgeline report` for those."
)
NOT_YET_PROFILED = (
    "This recording has no ops or kernels, since a profile holds up a job with slow steps, and "
    "`auto` puts it off for {wait_s:.0f} s. For those, run the job with --stop or without `auto`."
)

Plan = Generator[None, None, None]


class Recorder:
    """Leaves STEM.facts, STEM.account and the window's files (see src/capture/record/spool.h)."""

    MAX_PROFILED_MS = 400  # of steps with no profiler, which keeps a recording under 10 MB

    def __init__(self, stem: str, settings: Settings, finder: StepFinder, loaders: Loaders) -> None:
        self._stem, self._settings, self._finder, self._loaders = stem, settings, finder, loaders
        self._facts: dict[str, Any] = {"recorder": "torch", "was_stopped": int(settings.stops)}
        self.has_trace = self._is_putting_off_profile = False
        self._why_no_profile: dict[str, str] = {}  # a note, while a stand-in is the trace
        self._stopwatch = Stopwatch(self._facts)
        self._window = Window(stem, settings.records_memory, lambda: self._note_trace({}))
        self._run_profile: RunProfile | None = None
        self._memory = MemoryGrowth()
        self._plan = self._run()
        self._again: Plan | None = None  # a later recording, for `attach`
        self._again_stem = ""
        self._noted_s = 0.0
        self.steps = 0
        self.is_complete = False  # the run profile may go on

    def step(self) -> None:
        """Call at the same point of every step, always on the same thread."""
        self.steps += 1
        if self._settings.stops and not self.has_trace:
            conflicts.check()  # now, since the steps until the profile would be wasted
        if self._settings.stops and time.monotonic() > self._noted_s + 1:
            self._noted_s = time.monotonic()
            note_progress()
        self._loaders.step()
        run_profile = self._run_profile if self._again is None else None
        if run_profile is not None and run_profile.is_open:
            run_profile.step(self.steps)
            # A job that fills the host's memory is killed, and runs no exit handler.
            if self._memory.step(self.steps) and self.is_complete:
                self._save_facts(complete=True)
        watch.step(self._loaders, run_profile)
        if self.is_complete or self._is_putting_off_profile:
            self._serve_attach()
        if not self.is_complete and self._again is None:
            try:
                next(self._plan)
            except StopIteration:
                self.is_complete = True
                self._save_facts(complete=True)

    def close(self) -> bool:
        """Ends the recording wherever it is. True if there is one."""
        watch.lose_steps()
        self._end_run_profile()
        self._plan.close()
        if self._again is not None:
            self._again.close()
        self._save_facts(complete=True)
        self._run_profile = None
        return self.has_trace

    def _run(self) -> Plan:
        for _ in range(WARM_UP_STEPS):
            yield
        yield from self._stopwatch.settle()
        if not state.rank():
            note_slow_settings()
        try:
            yield from self._profile()
        except ProfilerInUse as error:
            if self._settings.stops or self._settings.is_trial:
                raise
            warn(f"{error}, so only its steps' times and its stacks are recorded.")
            self._note_trace({"own-profiler": OWN_PROFILER})
        if self._settings.records_tensors and not state.compilations():
            with AccessLog() as log:
                yield
            save("accesses", {"ops": log.ops}, self._stem)
        if not passes.generates:
            yield from self._keep_run_profile(MIN_RUN_PROFILE_S, MAX_RUN_PROFILE_S)
            return
        yield from self._stopwatch.time_at_length()
        for _ in range(MAX_TOKENS_TO_A_PROMPT):
            if passes.is_prompt and not self._why_no_profile:
                yield from self._window.profile(PROFILED_STEPS + 1, warms_up=False)
                yield from self._stopwatch.time_at_length()
                return
            yield

    def _profile(self) -> Plan:
        steps = min(PROFILED_STEPS, max(1, int(self.MAX_PROFILED_MS / self._facts["step_ms"])))
        yield from self._window.profile(PROFILED_STEPS if state.is_distributed() else steps)

    def _save_stand_in_for_trace(self) -> None:
        """One timed step, with nothing in it, to carry the run profile."""
        step = {"ph": "X", "cat": "user_annotation", "name": "ProfilerStep#1", "pid": 0, "tid": 0}
        trace: dict[str, Any] = {
            "traceEvents": [{**step, "ts": 0, "dur": 1e3 * self._facts["step_ms"]}]
        }
        if state.is_distributed():
            trace["distributedInfo"] = {"rank": state.rank()}
        save("trace", trace, self._stem)

    def _serve_attach(self) -> None:
        if self._again is None:
            stem = watch.due_request()
            if stem in ("", self._again_stem):
                return
            self._again, self._again_stem = self._record_again(stem), stem
            watch.lose_steps()  # so that this step is not timed for the log
        try:
            next(self._again)
        except StopIteration:
            self._again = None
        if self._run_profile is not None:
            self._run_profile.skip_step()

    def _record_again(self, stem: str) -> Plan:
        facts: dict[str, Any] = {"recorder": "torch"}
        try:
            conflicts.check()
            yield from Stopwatch(facts).settle()
            window = Window(
                stem, self._settings.records_memory, lambda: self._describe_process(facts)
            )
            yield from window.profile(PROFILED_STEPS)
            save("facts", {**facts, "complete": True}, stem)
        except Exception as error:
            with contextlib.suppress(OSError):  # `attach` may have given up
                save("refusal", [str(error)], stem)
        yield  # the other ranks may still be saving theirs

    def _keep_run_profile(self, min_s: float, max_s: float) -> Plan:
        # Workers have filled their queues while the profile was saved, which hides any wait.
        main = self._loaders.main
        for _ in range(1 + 2 * (main.workers if main else 0)):
            yield
        state.synchronized_seconds()
        run_profile = self._run_profile = RunProfile(
            self._stem, self._finder, self._loaders, self._window
        )
        self._facts["steady_from_ns"] = time.time_ns()
        while not _covers_enough(run_profile, min_s, max_s):
            yield
            self._facts["steady_to_ns" if run_profile.times.count else "steady_from_ns"] = (
                time.time_ns()
            )
        run_profile.may_start_over = False

    def _end_run_profile(self) -> None:
        if self._run_profile is not None and self._run_profile.is_open:
            self._run_profile.close()
            times = self._run_profile.times
            if times.count > 0:
                self._facts["step_ms"] = 1e3 * times.total_s / times.count

    def _note_trace(self, why_no_profile: dict[str, str]) -> None:
        self.has_trace, self._why_no_profile = True, why_no_profile
        self._describe_process(self._facts)
        self._save_facts(complete=False)

    def _describe_process(self, facts: dict[str, Any]) -> None:
        facts["rank"] = state.rank()
        for gpu in state.gpus()[:1]:
            facts["uuid"] = str(getattr(torch.cuda.get_device_properties(gpu), "uuid", ""))
            facts["peak_allocated_bytes"] = torch.cuda.max_memory_allocated(gpu)
            facts["resident_bytes"] = torch.cuda.memory_allocated(gpu)
            facts["loading_peak_bytes"] = self._finder.loading_peak_bytes

    def _save_facts(self, *, complete: bool) -> None:
        if not self.has_trace:
            return
        if self._run_profile is not None:
            self._run_profile.save()
        main = self._loaders.main
        self._facts["notes"] = self._memory.notes(main and main.dataset_type)
        if self._why_no_profile:
            self._facts["notes"] = [self._why_no_profile, *self._facts["notes"]]
            self._save_stand_in_for_trace()
        self._facts.update(complete=complete, decodes_per_prompt=passes.decodes_per_prompt or None)
        save("facts", self._facts, self._stem)


class BriefRecorder(Recorder):
    """For a job that is run for speed. Saving a profile takes ten times as long as its steps."""

    MAX_PROFILED_MS = 30
    SLOW_STEP_S = 0.1
    STEPS_BEFORE_PROFILE = 300  # of slow ones, so that it costs about 3% of the time until then
    MAX_WAIT_S = 120

    def _profile(self) -> Plan:
        step_s = self._facts["step_ms"] / 1e3
        # Ranks cannot choose a step by their own clocks, and a prompt may never come again.
        may_wait = not (
            self._settings.asks_for_profile or state.is_distributed() or passes.generates
        )
        if may_wait and step_s > self.SLOW_STEP_S:
            yield from self._put_off_profile(
                min(self.MAX_WAIT_S, self.STEPS_BEFORE_PROFILE * step_s)
            )
        yield from super()._profile()

    def _put_off_profile(self, wait_s: float) -> Plan:
        """A job that ends meanwhile keeps its run profile."""
        self._note_trace({"not-yet-profiled": NOT_YET_PROFILED.format(wait_s=wait_s)})
        self._is_putting_off_profile = True
        yield from self._keep_run_profile(wait_s, wait_s)
        self._is_putting_off_profile = False
        self._end_run_profile()
        self._save_facts(complete=False)
        self._run_profile = None


def _covers_enough(run_profile: RunProfile, min_s: float, max_s: float) -> bool:
    steps, seconds = run_profile.times.count, run_profile.times.total_s
    if state.is_distributed():  # ranks must all stop at the same step
        return steps >= DISTRIBUTED_RUN_PROFILE_STEPS
    if seconds >= max_s:
        return True
    if seconds < min_s or steps < MIN_RUN_PROFILE_STEPS:
        return False
    # Only over whole epochs do their ends weigh what they should.
    epoch = round(run_profile.steps_per_epoch())
    left = -steps % epoch if epoch else 0
    return left == 0 or seconds * (steps + left) / steps > max_s
