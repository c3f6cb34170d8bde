"""Chooses the fixes for one phase of a job: its training, or its inference.

The plan is a generator that is resumed at the end of each step. It takes the fixes in turn, and
times a short spell of steps with each and one without, while the others stay as they are chosen.
"""

from __future__ import annotations

import math
import statistics
from collections import deque
from collections.abc import Callable, Generator, Mapping
from typing import NamedTuple

import torch

from ..appliers._applier import ModelApplier, ProcessApplier
from ..core import state
from ..observe.clock import synchronized_job_seconds
from .candidates import CANDIDATES, Candidate
from .contest import FIRST_REVIEW_S, MAX_PAIRS, Contest
from .gpu_load import LIMITING_BUSY_SHARE
from .signs import LIMITING_INPUT_SHARE, Signs

SPELL_S = 0.04
MAX_SPELL_S = 0.06
MIN_SPELL_STEPS, MAX_SPELL_STEPS = 2, 32
SLOW_STEP_S = 0.2  # which is a spell by itself
LEARNING_STEPS = 5  # for new fixes: an audit, workers to start, and graphs to capture
RECENT_STEPS = 9
MIN_SEEN_STEPS = 3
STALL_IN_STEPS = 50  # a longer gap is other work, and no step
MIN_STALL_S = 0.5
ODD_IN_STEPS, ODD_STEP_S = 4, 0.1  # a step that is so much longer spoils a spell
IDLE_S = 0.02  # between looks at what is due
RETRY_S = 0.25  # for a fix that had nothing to do; it then doubles
MIN_LEARNING_S, MIN_LEARNING_STEPS = 4.0, 24
OVERALL_WAIT_S = 10.0  # since timing all fixes together costs the most, and decides nothing
# Compiled code leaves nothing to learn, and is slowed by being watched, which no pause shows.
MIN_SPEEDUP_BESIDE_COMPILED = 1.25

Choice = frozenset[str]  # the fixes that are on
Plan = Generator[None, None, None]


class _Step(NamedTuple):
    seconds: float
    input_s: float


class _Spell(NamedTuple):
    step_s: float
    steps: int


class Phase:
    def __init__(
        self,
        switches: Mapping[str, ProcessApplier],
        signs: Signs,
        remembered: Mapping[str, bool],
        may_time: Callable[[], bool],
    ) -> None:
        self._switches, self._signs, self._remembered = switches, signs, remembered
        self._may_time = may_time
        self._candidates = [entry for entry in CANDIDATES if entry.fix in switches]
        self.contests: dict[str, Contest] = {}  # of the fixes that have been called for
        self.overall = Contest(is_presumed=True)  # of all that are chosen and at work
        self.steps = 0
        self.age_s = self.input_s = 0.0  # in all its steps
        self._recent: deque[_Step] = deque(maxlen=RECENT_STEPS)
        self._run_steps = 0  # since the job last did something else
        self._longest_run_steps = 0
        self._workers = 0  # of the loader that fed its last step
        self._max_spell_steps = MAX_SPELL_STEPS
        self._burst_steps = 1  # of which a spell is a multiple
        self._tried: set[Choice] = set()
        self._overall_of: Choice = frozenset()
        self._call_for_fixes()
        self.on = self.choice  # for the next step
        self._plan = self._run()

    @property
    def choice(self) -> Choice:
        return frozenset(entry.fix for entry in self._candidates if self._is_chosen(entry))

    @property
    def verdicts(self) -> dict[str, bool]:
        """Whether each fix that has been timed enough is chosen."""
        choice = self.choice
        return {
            fix: fix in choice
            for fix, contest in self.contests.items()
            if contest.is_settled or contest.is_confirmed
        }

    @property
    def losers(self) -> Choice:
        """To be ended. What learns from the job must watch it, which takes time even in a pause."""
        learners = {entry.fix for entry in self._candidates if entry.learns}
        return frozenset(learners & self.contests.keys()) - self.choice

    @property
    def speedup(self) -> float | None:
        """Of all the chosen fixes. Until they have been timed together, of the best one."""
        if self._spells_miss_waits():
            return None
        alone = [self.contests[fix].speedup for fix in self.choice]
        return self.overall.speedup or max(filter(None, alone), default=None)

    @property
    def step_s(self) -> float:
        return statistics.median(step.seconds for step in self._recent) if self._recent else 0

    def step(self, seconds: float | None, input_s: float) -> None:
        """`seconds` is None if the job has been doing something else."""
        workers = self._signs.input.workers
        # A wait for many workers is as long as a stall.
        work_s = (seconds or 0) - (input_s if workers else 0)
        is_stall = work_s > MIN_STALL_S and work_s > STALL_IN_STEPS * self.step_s > 0
        if seconds is None or is_stall:
            self._run_steps = 0
        else:
            self._run_steps += 1
            self._longest_run_steps = max(self._longest_run_steps, self._run_steps)
            self._workers = workers
            self.steps += 1
            self.age_s += seconds
            self.input_s += input_s
            self._recent.append(_Step(seconds, input_s))
        next(self._plan)

    def _is_chosen(self, candidate: Candidate) -> bool:
        contest = self.contests.get(candidate.fix)
        if contest is None:
            return False
        if candidate.learns and contest.pairs >= 2 and state.compilations():
            return (contest.speedup or 1) > MIN_SPEEDUP_BESIDE_COMPILED
        if contest.pays or not candidate.learns:
            return contest.pays
        if contest.is_clear:
            return self.age_s < MIN_LEARNING_S or self.steps < MIN_LEARNING_STEPS
        # It watches even in a pause, so where the host is the limit a tie is a loss.
        is_tie = contest.is_settled and contest.pairs > MAX_PAIRS
        return not is_tie or (self._signs.gpu.busy_share or 1) > LIMITING_BUSY_SHARE

    def _call_for_fixes(self) -> None:
        signs = self._signs
        if self.steps >= MIN_SEEN_STEPS:
            # Workers that cannot keep up deliver in bursts, which a median would miss.
            seconds, input_s = map(sum, zip(*sorted(self._recent)[:-1]))
            signs = signs._replace(
                age_s=self.age_s, step_s=self.step_s, input_share=input_s / seconds
            )
        for candidate in self._candidates:
            if candidate.fix in self.contests:
                continue
            if issubclass(candidate.kind, ModelApplier) and state.compilations():
                continue  # which would have the script's model compiled again
            if (paid := self._remembered.get(candidate.fix)) is not None:
                self.contests[candidate.fix] = Contest(is_presumed=paid, due_s=FIRST_REVIEW_S)
            elif candidate.is_called_for(signs):
                self.contests[candidate.fix] = Contest(
                    is_presumed=candidate.is_presumed(signs),
                    due_s=self.age_s + candidate.wait_s,
                )

    def _spells_miss_waits(self) -> bool:
        """Workers that cannot keep up deliver one batch each, and then make the job wait.

        A spell between two waits shows a gain that the next wait takes back.
        """
        is_limit = self.input_s > LIMITING_INPUT_SHARE * self.age_s
        return is_limit and self._burst_steps < self._workers

    def _fit_spells_to_bursts(self) -> None:
        has_room = 2 * self._workers + LEARNING_STEPS <= self._longest_run_steps
        if has_room and self._spells_miss_waits():
            self._burst_steps = self._workers
            for contest in (self.overall, *self.contests.values()):
                if contest.pairs:
                    contest.forget()

    def _run(self) -> Plan:
        while True:
            self._call_for_fixes()
            self._fit_spells_to_bursts()
            self.on = self.choice
            if self.steps >= MIN_SEEN_STEPS and self._may_time():
                yield from self._time_what_is_due()
            until_s = self.age_s + (IDLE_S if self.steps > RECENT_STEPS else 0)
            yield
            while self.age_s < until_s:
                yield

    def _time_what_is_due(self) -> Plan:
        for fix in (candidate.fix for candidate in self._candidates):
            contest = self.contests.get(fix)
            if contest and contest.due_s <= self.age_s and self._switches[fix].is_in_force:
                yield from self._time_pair(contest, frozenset([fix]))
        at_work = frozenset(fix for fix in self.choice if self._is_at_work(fix))
        if at_work != self._overall_of:
            self._overall_of = at_work
            self.overall.forget()
        is_due = self.overall.due_s <= self.age_s and not self._spells_miss_waits()
        if at_work and is_due and self._may_pause(at_work):
            yield from self._time_pair(self.overall, at_work)

    def _is_at_work(self, fix: str) -> bool:
        return self._switches[fix].uses > 0 and self._switches[fix].is_in_force

    def _may_pause(self, fixes: Choice) -> bool:
        """Not yet, if a step without one of them may stall."""
        waits_s = (candidate.wait_s for candidate in self._candidates if candidate.fix in fixes)
        return self.age_s >= max(OVERALL_WAIT_S, *waits_s)

    def _time_pair(self, contest: Contest, fixes: Choice) -> Plan:
        """The order alternates, against drift. A fix that does nothing here is never paused."""
        steps = 1
        if self.step_s < SLOW_STEP_S:
            steps = min(
                self._max_spell_steps, max(MIN_SPELL_STEPS, math.ceil(SPELL_S / self.step_s))
            )
        steps += -steps % self._burst_steps
        spells: dict[bool, _Spell] = {}
        for is_on in (False, True) if contest.pairs % 2 else (True, False):
            on = self.choice | fixes if is_on else self.choice - fixes
            uses = self._uses_of(fixes)
            spell = yield from self._time_spell(on, steps)
            if is_on and self._uses_of(fixes) == uses:
                contest.due_s = 2 * self.age_s + RETRY_S
                break
            if spell is None:
                break
            spells[is_on] = spell
        else:
            slower = max(spells.values())
            contest.note_pair(
                spells[True].step_s, spells[False].step_s, slower.steps + 1, self.age_s
            )
        self.on = self.choice

    def _uses_of(self, fixes: Choice) -> int:
        return sum(self._switches[fix].uses for fix in fixes)

    def _time_spell(self, on: Choice, steps: int) -> Generator[None, None, _Spell | None]:
        """None if something else fell in it. It has fewer steps if they prove much slower."""
        is_slow, is_change, self.on = self.step_s >= SLOW_STEP_S, on != self.on, on
        if on not in self._tried:
            warm_up_steps = 1 if is_slow else LEARNING_STEPS
        else:
            warm_up_steps = is_change and not is_slow
        self._tried.add(on)
        for _ in range(warm_up_steps + state.is_distributed()):  # other ranks follow a step later
            yield
        run_steps, disturbances = self._run_steps, _disturbances()
        start_s, taken = synchronized_job_seconds(), []
        for step in range(1, steps + 1):
            yield
            if self._run_steps != run_steps + step:  # so later spells must be shorter
                self._max_spell_steps = max(MIN_SPELL_STEPS, self._max_spell_steps * 3 // 4)
                return None
            taken.append(self._recent[-1])
            may_end = step >= MIN_SPELL_STEPS and step % self._burst_steps == 0
            if may_end and sum(one.seconds for one in taken) > MAX_SPELL_S:
                break
        waits_are_usual = self._burst_steps > 1
        times_s = [one.seconds - waits_are_usual * one.input_s for one in taken]
        if steps > 1 and max(times_s) > ODD_STEP_S + ODD_IN_STEPS * statistics.median_low(times_s):
            return None
        is_sound = _disturbances() == disturbances and not torch.autograd._profiler_enabled()
        spell = _Spell((synchronized_job_seconds() - start_s) / len(times_s), len(times_s))
        return spell if is_sound else None


def _disturbances() -> tuple[int, bool]:
    return state.compilations(), torch.autograd._profiler_enabled()
