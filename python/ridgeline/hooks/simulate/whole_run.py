"""Finds the peak of a whole run from a small part of it.

Once the steps have been timed, the job goes on while its memory still grows. It is then given its
longest batch, takes its later branches, and has its epochs cut short, so that it soon evaluates and
saves. What is still not seen by then is told.
"""

from __future__ import annotations

import os
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch

from ..appliers import _ledger as ledger
from ..core import state
from ..core.models import Call
from ..core.spool import save
from ..core.tensors import parameters_of
from ..observe.steps import CALLS_TO_LEAD
from . import distributed, handles, loading, notes, places, run_length
from .ahead import Line
from .bounds.stages import later_change
from .contents import contents
from .contents import install as watch_contents
from .growth import MIN_RISES, Growth
from .inputs import Inputs, elements_of, weights_of
from .loading import Feed
from .log import log
from .peaks import Peaks
from .samples import leaves_of, shape_of
from .scan import Scan
from .shortcuts import Plan, Shapes, Shortcuts
from .steering import EVALUATED_BATCHES, Steering
from .target import probe, target
from .unseen import Unseen

MIN_STEPS_OF_GROWTH = 6
MAX_STEPS_OF_GROWTH = 256
MAX_EPOCHS_TO_SKIP = 10
MAX_LAUNCHES_OF_A_STAGE = 20_000


class WholeRun:
    def __init__(self, on_skip: Callable[[], None], finish: Callable[[], None]) -> None:
        self._on_skip, self._finish = on_skip, finish
        self.steps = self._timed_steps = 0
        self.is_skipping = False
        self._peaks, self._inputs = Peaks(), Inputs()
        self._phase = "step"  # that a model's call belongs to, unless it evaluates
        self._weights: dict[int, dict[int, tuple[int, bool]]] = {}  # by model
        self._feed: Feed | None = None
        self._first_batches: dict[Feed, int] = {}  # that each had given by the first step
        self._other_feeds: list[Feed] = []  # that each step draws from too
        self._batches_in_step = 1
        self._fed_samples = 0  # by the last step
        self._backward_lines: Counter[tuple[str, Any]] = Counter()  # each with its loops
        self._facts: dict[str, Any] = {}
        self._loops: list[run_length.Loop] = []
        self.run_steps: float | None = None
        self._growth: tuple[Growth, float | None] | None = None  # of the steps, and those left
        self._is_sharded = self._trains = self._is_in_model = False
        self._lines_run: set[Line] = set()  # under which a model has, since the first step
        self._step_calls: Counter[tuple[Line, ...]] = Counter()  # by the lines that make them
        self._shapes: Shapes = {}  # of those calls' latest inputs
        self._unseen = Unseen()
        self._steering: Steering | None = None
        watch_contents()
        loading.on_start, loading.on_end = self._start_epoch, self._end_epoch

    def wrap(self, model: torch.nn.Module, call: Call) -> Call:
        self._weights[id(model)] = weights_of(model)
        self._is_sharded |= any(map(distributed.is_sharded, model.modules()))
        learns = any(weight.requires_grad for weight in parameters_of(model))

        def noted(*args: Any, **kwargs: Any) -> Any:
            start_ns = time.thread_time_ns()
            has_graph = learns and torch.is_grad_enabled()
            is_in_step = has_graph or not state.has_made_optimizer
            self._inputs.note(model, args, kwargs, is_in_step=is_in_step)
            self._steer_call(model, args, kwargs, has_graph=has_graph)
            if run_length.tokens_left() is None:  # a KV cache is meant to grow
                line = places.line_outside_modules()
                self._peaks.note_call(line, self._inputs.elements, has_graph=has_graph)
            log.excuse(time.thread_time_ns() - start_ns)
            self._is_in_model = True
            try:
                with contents.watching(model, (args, kwargs)):
                    return call(*args, **kwargs)
            finally:
                self._is_in_model = False

        return noted

    def note_module(self, module: torch.nn.Module, args: Any, kwargs: Any) -> None:
        """A method such as `predict` may call a model's parts, and never the model."""
        if self._is_in_model or state.is_in_backward():
            return
        start_ns = time.thread_time_ns()
        if (weight := next(parameters_of(module), None)) is not None:
            has_graph = weight.requires_grad and torch.is_grad_enabled()
            self._steer_call(module, args, kwargs, has_graph=has_graph)
        log.excuse(time.thread_time_ns() - start_ns)

    def note_backward(self, *_: Any, **__: Any) -> None:
        if state.is_in_backward():
            return
        self._trains = True
        self._peaks.note_backward()
        if self.steps == 1:
            log.arrive()  # reading the script is none of its own work
            loops = tuple(loop.place for loop in run_length.loops())
            self._backward_lines[places.current_line()[0], loops] += 1
            log.leave()

    def start_over(self) -> None:
        self.steps = 0
        self._peaks.steps.turns.clear()
        self._lines_run.clear()
        self._step_calls.clear()
        self._unseen, self._steering, self._growth = Unseen(), None, None
        self.is_skipping, self._phase = False, "step"
        handles.hold(None)
        for feed in loading.feeds.values():
            feed.last_batch = None

    def note_step(self) -> None:
        self.steps += 1
        if self.steps == 1:
            self._feed = loading.latest
            self._first_batches = {feed: feed.batches for feed in loading.feeds.values()}
        fed_samples = self._feed.given_samples if self._feed else 0
        self._inputs.end_step(fed_samples - self._fed_samples)
        self._fed_samples = fed_samples
        self._peaks.note_step(self._inputs.elements)
        if self.steps == 1:
            self._inputs.start_over()

    def describe_steps(self) -> dict[str, Any]:
        """Call as the last step that is timed ends."""
        drawn = {feed: feed.batches - first for feed, first in self._first_batches.items()}
        batches = drawn.pop(self._feed, 0) if self._feed else 0
        self._other_feeds = [feed for feed, count in drawn.items() if count >= self.steps - 1]
        self._feed, self._timed_steps = self._feed if batches else None, self.steps - 1
        self._batches_in_step = max(1, round(batches / max(1, self.steps - 1)))
        self._facts = self._inputs.as_json(self.steps - 1, self._feed)
        if run_length.tokens_left() is None:  # no loop of the script's counts tokens
            self._loops = run_length.loops()
            self.run_steps = self._count_steps()
        return self._facts

    def explore(self) -> Plan:
        """It is resumed as each step ends, and returns when the job may be ended."""
        generates = run_length.tokens_left() is not None and not self._trains
        trainer, unseen = run_length.trainer(), self._unseen
        usual = {lines[0] for lines in self._step_calls if lines and self._is_of_steps(lines)}
        calls = {line: self._shapes[line] for line in usual}
        shortcuts = Shortcuts(self._peaks, unseen, self._lines_run, calls)
        unseen.awaits_evaluation = trainer is not None and trainer.evaluates
        if generates:
            self._project_answer()
            skims = shortcuts.can_skim
            has_prompts = shortcuts.has_loops and loading.latest is None
            unseen.awaits_scan = has_prompts and not shortcuts.is_bounded
            unseen.has_sought_longest = True
            unseen.steps_vary = not (skims and target.is_isolated) and self._has_longer_prompts()
        else:
            # An epoch's last batch may be short.
            unseen.steps_vary = len({turn.input_elements for turn in self._peaks.steps.turns}) > 2
            yield from self._follow_growth()
            self.save()
            yield from self._take_longest_batch()
            can_skim = shortcuts.can_skim and trainer is None
            skims = can_skim and self._needs_skimming(shortcuts)
            is_fed = self._feed is not None and not skims
            if self._feed is not None and not skims and self._has_later_epochs():
                unseen.later_change = later_change(self._feed.loader)
            unseen.awaits_scan = not is_fed and not shortcuts.is_bounded
            unseen.has_sought_longest = True
            if unseen.awaits_scan and not skims and target.is_isolated:
                yield from self._run_on()
        self.save()
        # With no isolation it would save made-up weights for real.
        if not target.is_isolated or not (self._trains or skims or shortcuts.ahead.unreached()):
            return
        self.is_skipping = True
        self._on_skip()
        self._steering = shortcuts.steering
        shortcuts.take_hold()
        if trainer is not None:
            self._peaks.enter("saving")
            trainer.finish()
            yield
        elif generates and skims:
            yield from shortcuts.skim_prompts(self._project_answer, self._end_skim)
        else:
            yield from self._skip_ahead(shortcuts, skims=skims)
        yield from shortcuts.reach_what_is_ahead()

    def note_exit(self) -> None:
        """Of a job that was steered to its end."""
        self._unseen.note_exit()

    def note_end(self) -> None:
        """Of a job that has run to its end, with no part left out."""
        self.run_steps = self.steps + (0 if self._trains else CALLS_TO_LEAD - 1)
        growth = self._peaks.steps.growth() if self._trains else None
        self._growth = growth and (growth, 0)
        self._peaks.end_loops(0)
        self._unseen = Unseen()
        self._unseen.has_sought_longest = True

    def save(self, *, is_final: bool = False) -> None:
        if is_final and self._growth:
            self._peaks.project_growth(*self._growth)
        self._unseen.note_assumption()
        weights = {key: size for model in self._weights.values() for key, size in model.items()}
        content = {
            **self._facts,
            **self._peaks.as_json(),
            "run_steps": self.run_steps,
            "unseen": self._unseen.describe(),
            "inputs_vary": self._unseen.inputs_vary(),
            "trains": self._trains,
            "is_sharded": self._is_sharded,
            "gpus": distributed.world_size,
            "weight_bytes": sum(size for size, _ in weights.values()),
            "fp32_weight_bytes": sum(size for size, is_fp32 in weights.values() if is_fp32),
            "applied": [fix for fix in ledger.asked if ledger.is_applied(fix)],
            "notes": notes.all_notes(),
        }
        save("run", content, os.path.join(os.environ["RIDGELINE_SPOOL"], "simulated"))

    def _steer_call(
        self, model: torch.nn.Module, args: Any, kwargs: Any, *, has_graph: bool
    ) -> None:
        evaluates = self._trains and (not model.training or not has_graph)
        self._peaks.enter("evaluation" if evaluates and self.is_skipping else self._phase)
        lines, elements = places.own_lines(), elements_of(args, kwargs)
        inputs = [*args, *kwargs.values()]
        if self.steps > 0:
            self._lines_run.update(lines)
            self._unseen.has_evaluated |= evaluates
        if loading.latest is not None:
            loading.latest.input_sizes[lines].add(elements)
        if not self._steering:
            self._step_calls[lines] += self.steps > 0
            if lines:
                self._shapes[lines[0]] = [shape_of(leaf) for leaf in leaves_of(inputs)]
        elif self._is_of_steps(lines):
            self._steering.before_step_call(elements, inputs)
        elif evaluates or not self._trains:
            self._steering.before_evaluating_call(elements, inputs)

    def _is_of_steps(self, lines: tuple[Line, ...]) -> bool:
        return 2 * self._step_calls[lines] >= self._timed_steps

    def _most_batches(self) -> float | None:
        """That the run may yet take."""
        if self.run_steps is not None:
            in_step = max(self._batches_in_step, self._turns_in_step())
            return (self.run_steps - self.steps + 1) * in_step
        limits = self._loops[0].limits.values() if len(self._loops) == 1 else ()
        return min(limits) * self._batches_in_step if limits else None

    def _count_steps(self) -> float | None:
        if (trainer := run_length.trainer()) is not None:
            return trainer.steps
        turns, in_step = run_length.turns_of(self._loops), self._turns_in_step()
        if turns is None or (in_step == 1 and self._loops[0].may_skip):
            return None
        return turns / in_step

    def _turns_in_step(self) -> int:
        """A loop that accumulates gradients turns once for each backward pass."""
        here = tuple(loop.place for loop in self._loops)
        return max(
            (n for (_, loops), n in self._backward_lines.items() if loops == here), default=1
        )

    def _steps_left(self) -> float | None:
        return None if self.run_steps is None else max(0, self.run_steps - self.steps)

    def _follow_growth(self) -> Plan:
        """What fills a queue or a cache soon levels off."""
        series, last_launch = self._peaks.steps, log.launches + MAX_LAUNCHES_OF_A_STAGE
        while (growth := series.growth(1)) and growth.matters(self._steps_left()):
            has_had_time = self.steps >= MAX_STEPS_OF_GROWTH or log.launches > last_launch
            if self.steps >= MIN_STEPS_OF_GROWTH and has_had_time:
                break
            yield
        if growth := series.growth(MIN_RISES):
            keeps_graphs = not self._trains and self._peaks.has_graph_at(growth.source)
            self._growth = growth._replace(keeps_graphs=keeps_graphs), self._steps_left()

    def _project_answer(self) -> None:
        tokens, growth = run_length.tokens_left(), self._peaks.steps.growth(1)
        if tokens is not None and growth is not None:
            self._peaks.project("longest-answer", growth.peak_after(tokens), growth.source)

    def _may_vary(self) -> bool:
        """A probe times too few steps to tell."""
        return self._unseen.steps_vary or bool(probe and probe.inputs_vary)

    def _take_longest_batch(self) -> Plan:
        # Under accumulation the second microbatch needs more, since the gradients are there.
        batches, feed = min(2, self._batches_in_step), self._feed
        most, vary = self._most_batches(), self._may_vary()
        others = [other.give_longest(batches, most) for other in self._other_feeds]
        if feed and (feed.give_longest(batches, most, vary=vary) or any(others)):
            self._phase = "longest-batch"
            yield
            yield  # a trainer draws a batch ahead
            self._phase = "step"
            self._unseen.steps_vary &= not any(f.varies for f in (feed, *self._other_feeds))

    def _has_later_epochs(self) -> bool:
        """As far as is known."""
        length, most = self._feed and self._feed.length, self._most_batches()
        return not length or most is None or most > length

    def _needs_skimming(self, shortcuts: Shortcuts) -> bool:
        if (feed := self._feed) is None or shortcuts.has_more_data(feed.loader):
            return True
        if feed.varies and feed.holds_data:
            return False
        return self._may_vary() or not (feed.reaches_model or shortcuts.is_bounded)

    def _run_on(self) -> Plan:
        """A library's loop has no handles, so only its steps themselves can show their sizes."""
        self._unseen.add_scan_of_steps(scan := Scan(self._steps_left()))
        scan.add(self._inputs.elements)
        while scan.goes_on():
            yield
            scan.add(self._inputs.elements)

    @staticmethod
    def _has_longer_prompts() -> bool:
        feed = loading.latest
        return feed is not None and feed.give_longest(0) and feed.varies

    def _skip_ahead(self, shortcuts: Shortcuts, *, skims: bool) -> Plan:
        yield from shortcuts.take_later_branches()
        if skims:
            if self._feed is not None and self._feed.varies:  # it has given its longest
                self._feed.last_batch = self._feed.drawn
            (_, around), passes = next(iter(self._backward_lines.most_common(1)), (("", ()), 1))
            self._phase = "longest-batch"
            yield from shortcuts.skim_steps(self._most_batches(), passes, around, self._end_skim)
        if self._feed is not None:
            yield from self._cut_epochs_short(self._feed)
        elif skims and self._trains:
            yield from shortcuts.end_epoch()

    def _end_skim(self) -> None:
        self._peaks.enter("saving" if self._trains else "step")
        self._phase = "step"
        # What a script does with its results would miss those of the turns that were skipped.
        if not self._trains and self._unseen.ahead and not self._unseen.ahead.unreached():
            self._finish()

    def _cut_epochs_short(self, feed: Feed) -> Plan:
        feed.last_batch = self._batches_in_step
        epochs = run_length.turns_of(self._loops[1:]) or MAX_EPOCHS_TO_SKIP + 1
        last_launch = log.launches + MAX_LAUNCHES_OF_A_STAGE
        yield
        self._check_growth_outlasts_epoch()
        # What follows the last epoch is worth reaching only if that is soon done.
        for _ in range(epochs if epochs <= MAX_EPOCHS_TO_SKIP else 0):
            if log.launches < last_launch:
                yield

    def _check_growth_outlasts_epoch(self) -> None:
        if self._growth is None or self._feed is None or self._feed.length is None:
            return
        growth, turns = self._growth[0], self._peaks.steps.turns
        before, after = (
            turns[i].by_line.get(growth.source, (0, 0)) for i in (growth.turns - 1, -1)
        )
        if after < before:
            self._growth = growth, max(0, self._feed.length / self._batches_in_step - growth.turns)

    def _start_epoch(self, feed: Feed) -> None:
        if self.is_skipping and feed is not self._feed:
            feed.last_batch = EVALUATED_BATCHES
            feed.give_longest(1)

    def _end_epoch(self, feed: Feed) -> None:
        if self.is_skipping:
            self._peaks.end_loops(max(0, (feed.length or 0) - feed.drawn))
            self._peaks.enter("saving")
