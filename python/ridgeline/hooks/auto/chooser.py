"""Keeps each phase's choice of fixes in force while the job is in that phase."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable

from ..appliers import Fixes
from ..audit import schedule
from ..core import spool
from ..core.messages import warn
from ..core.models import Wrap
from ..core.patches import Patches
from ..observe.clock import job_seconds
from . import summary
from .gpu_load import GpuLoad
from .memory import Memory
from .pace import INFERENCE, TRAINING, Pace
from .phase import Choice, Phase
from .ranks import Ranks
from .signs import InputClock, ModelSigns, Signs

AUDIT_ALLOWANCE_S = 0.5  # exact fixes need few early audits, and a short job must still gain
MAX_WAITING_STEPS = 256
TENDING_S = 1.0
ENDED = "ended"  # beside the phases' names, in the first rank's word


class Chooser:
    def __init__(self, fixes: Fixes) -> None:
        self._switches = fixes.switches
        self._patches = Patches()
        self._process = os.getpid()
        self._input, self._load, self._memory = InputClock(self._patches), GpuLoad(), Memory()
        self._ranks = Ranks()
        models, pace = ModelSigns(), Pace(self._patches, self._on_step)
        self.wraps: list[Wrap] = [*fixes.wraps, models.watch, pace.watch]
        self.must_wait: Callable[[], bool] = lambda: False  # as for a recorder's profile
        self.phases = {
            name: Phase(
                self._switches,
                Signs(models, self._load, self._input),
                self._memory.verdicts(name),
                self._may_time,
            )
            for name in (TRAINING, INFERENCE)
        }
        self._on: Choice | None = None
        self._ended: Choice = frozenset()
        self._steps = 0
        self._step_s = self._input_s = self._tended_s = 0.0  # the clocks at the last step
        self._has_failed = False
        schedule.allowance_s = AUDIT_ALLOWANCE_S
        self._switch_to(self.phases[TRAINING].on)

    def undo(self) -> None:
        self._patches.undo()
        schedule.allowance_s = schedule.ALLOWANCE_S

    def finish(self) -> None:
        """A launcher, a worker and a rank that only follows have nothing to say."""
        if os.getpid() == self._process and self._steps and not self._ranks.follows:
            self._memory.save(self.phases)
            outcome = summary.outcome(self.phases, self._switches, self._load.busy_share)
            for line in summary.lines(outcome):
                warn(line)
            with contextlib.suppress(KeyError, OSError):  # only `run` has a spool
                spool.save("auto", outcome)

    def _may_time(self) -> bool:
        return self._steps > MAX_WAITING_STEPS or not self.must_wait()

    def _on_step(self, name: str, follows: bool) -> None:
        if self._has_failed:
            return
        try:
            self._step(name, follows)
        except Exception as error:
            self._has_failed = True
            self._switch_to(self.phases[name].choice)
            warn(f"auto keeps to its present fixes, since timing them failed: {error!r}")

    def _step(self, name: str, follows: bool) -> None:
        self._steps += 1
        now_s, phase = job_seconds(), self.phases[name]
        if self._ranks.is_follower():
            word = self._ranks.hear()
            self._switch_to(word.get(name, phase.on))
            self._end(word.get(ENDED, self._ended))
            return
        phase.step(now_s - self._step_s if follows else None, self._input.total_s - self._input_s)
        self._step_s, self._input_s = now_s, self._input.total_s
        self._switch_to(phase.on)
        self._load.note_step()
        if now_s > self._tended_s + TENDING_S:
            self._tended_s = now_s
            self._memory.save(self.phases)  # now, since a job may be killed
            self._end(max(self.phases.values(), key=lambda phase: phase.age_s).losers)
        self._ranks.tell({ENDED: self._ended, **{name: of.on for name, of in self.phases.items()}})

    def _switch_to(self, on: Choice) -> None:
        if on is not self._on:
            self._on = on
            for fix, switch in self._switches.items():
                if switch.is_in_force and switch.is_paused == (fix in on):
                    switch.pause(fix not in on)

    def _end(self, fixes: Choice) -> None:
        for fix in fixes - self._ended:
            self._switches[fix].undo()
        self._ended |= fixes
