"""The ways in which a job's own loops are got through quickly. Each is resumed as a step ends."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Generator, Iterator
from typing import Any

import torch

from ..core.patches import APPLIES, Function, Patches
from ..observe.frames import owner_of
from . import handles, run_length
from .ahead import Ahead, Line
from .bounds.reading import LoopReading
from .branches import Branches
from .conditions import Conditions
from .peaks import Peaks
from .run_length import Loop
from .scan import Scan
from .steering import Steering
from .unseen import Unseen

Plan = Generator[None, None, None]
Shapes = dict[Line, list[tuple[int, ...]]]  # of a model's inputs, by the line that calls it

_DECODED_TOKENS = 3  # of each long prompt, to show how its cache grows
_MAX_LOOPS_LEFT = 8
_TURNS_THAT_WOULD_VARY = 16


def own_loops() -> list[Loop]:
    return [loop for loop in run_length.loops() if owner_of(loop.place[0]) == "user"]


@contextlib.contextmanager
def _holding_gradients() -> Iterator[None]:
    """So that any microbatch needs what it would after the first."""
    owed: dict[int, Callable[[], None]] = {}

    def holding(plain: Function) -> Function:
        def zero_grad(owner: Any, *args: Any, **kwargs: Any) -> None:
            owed[id(owner)] = functools.partial(plain, owner, *args, **kwargs)

        return zero_grad

    patches = Patches()
    for owner in (torch.optim.Optimizer, torch.nn.Module):
        patches.add(owner, "zero_grad", holding, APPLIES)
    yield
    patches.undo()
    for zero_grad in owed.values():
        zero_grad()


class Shortcuts:
    def __init__(self, peaks: Peaks, unseen: Unseen, lines_run: set[Line], calls: Shapes) -> None:
        """Call as a step ends, with its `calls`. The job goes its own way until `take_hold`."""
        self._peaks, self._unseen, self._loops = peaks, unseen, own_loops()
        places = [loop.place for loop in self._loops]
        conditions = Conditions({n: v for loop in self._loops for n, v in loop.limits.items()})
        self.ahead = unseen.ahead = Ahead(conditions, lines_run)
        self._branches = Branches(set(places), conditions, self.ahead)
        self.steering = Steering(places, self._branches, unseen, peaks.end_loops)
        self._has_ended_epoch = False
        self.can_skim = bool(places) and places[0] in handles.loops
        self.has_loops = bool(places)
        self._reading = reading = LoopReading(places[-1]) if places else None
        # No step's inputs can be larger than those of the first ones, but for a DataLoader's.
        self.is_bounded = bool(
            reading and calls and all(map(reading.bounds, calls, calls.values()))
        )

    def has_more_data(self, loader: Any) -> bool:
        """Than the innermost loop gets from this DataLoader."""
        is_repeated = self._reading is not None and loader in self._reading.loaders
        return self.has_loops and len(self._data_loops()) > 1 and not is_repeated

    def take_hold(self) -> None:
        handles.hold(self.steering)

    def take_later_branches(self) -> Plan:
        if self._loops:
            yield
        if self._branches.forced:
            yield  # a whole step with what they have changed

    def skim_steps(
        self, most: float | None, passes: int, around: tuple[Line, ...], then: Callable[[], None]
    ) -> Plan:
        """The run has `most` batches. A step has so many backward `passes`, in those loops."""
        loops = self._data_loops()
        skimmed, turns = [loop.place for loop in loops], run_length.turns_of(loops)
        if turns is not None or len(loops) > 1:
            most = turns
        with contextlib.ExitStack() as after:
            after.callback(then)
            if passes > 1:
                if around[1:2] == (skimmed[0],) and around[0] in handles.loops:
                    skimmed, most = [around[0], *skimmed], most and most * passes
                after.enter_context(_holding_gradients())
                yield
            scan = Scan(most, is_bounded=self.is_bounded)
            self.steering.skim(skimmed, scan, after.close)
            after.callback(self._account_for_steps, scan)
            while self.steering.is_skimming:
                yield
        self._has_ended_epoch = not scan.is_cut_short

    def skim_prompts(self, project: Callable[[], None], then: Callable[[], None]) -> Plan:
        """Call within `generate`, whose steps are tokens."""
        loops = self._data_loops()
        steering, turns = self.steering, self._peaks.steps.turns
        scan = Scan(run_length.turns_of(loops), is_bounded=self.is_bounded)
        steering.skim([loop.place for loop in loops], scan, then)
        steering.end_turn()
        while steering.is_skimming:
            yield
            if steering.calls_in_turn <= 1:
                turns.clear()  # they are another prompt's
            elif steering.calls_in_turn > _DECODED_TOKENS:
                project()
                steering.end_turn()

    def end_epoch(self) -> Plan:
        """Unless skimming has come to its end."""
        if not self._has_ended_epoch:
            self.steering.leave(self._data_loops()[-1].place)
            yield

    def reach_what_is_ahead(self) -> Plan:
        for depth in range(_MAX_LOOPS_LEFT):
            loops = [loop.place for loop in own_loops() if loop.place in handles.loops]
            if not loops or not self.ahead.unreached():
                return
            self.steering.leave(loops[min(depth, len(loops) - 1)])
            yield

    def _account_for_steps(self, scan: Scan) -> None:
        """A turn that fetches its next batch after calling the model shows only one."""
        self._unseen.steps_vary &= not scan.varies and scan.count > _TURNS_THAT_WOULD_VARY

    def _data_loops(self) -> list[Loop]:
        """The innermost, and those around it that bring it other data, as from another file."""

        def brings_data(loop: Loop) -> bool:
            return loop.place in handles.loops and not loop.is_of_epochs()

        return [self._loops[0], *itertools.takewhile(brings_data, self._loops[1:])]
