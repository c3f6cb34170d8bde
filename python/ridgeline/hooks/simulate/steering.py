"""Takes the job's own loops, by their handles, to what they would reach only after long.

A loop is skimmed: its turns make their batches for real, but a turn ends as it calls a model,
unless that input is larger than any before.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from typing import Any

from . import loading, notes, places, run_length
from .ahead import Line
from .bounds.reading import LoopReading
from .branches import Branches
from .log import log
from .samples import leaves_of, shape_of, size_of
from .scan import Scan
from .storages import tensors_in
from .unseen import Unseen

EVALUATED_BATCHES = 6
_EVALUATED_LAUNCHES = 5000  # what fills a queue may have levelled off by then


class _EndOfTurn(BaseException):
    def __init__(self, loop: Line, *, ends_loop: bool = False) -> None:
        self.loop, self.ends_loop = loop, ends_loop


class _Run:
    """One run of a loop."""

    def __init__(self) -> None:
        self.turns = self.skipped = 0
        self.is_judged = False  # its present turn
        self.first_launch = log.launches
        self.batches = loading.batches  # that DataLoaders had given as its first turn began
        self.skim: Skim | None = None  # if it is an evaluation


class Skim:
    def __init__(self, scan: Scan) -> None:
        self.scan = scan
        self._largest: list[int] = []

    def is_largest(self, elements: int, loop_turns: list[int], inputs: list[Any]) -> bool:
        """In any respect, since attention grows with a batch's length more than with its rows."""
        self.scan.add(elements * max([1, *loop_turns]))
        sizes = [*loop_turns, *map(size_of, inputs)]
        sizes += [max(tensor.shape, default=1) for tensor in tensors_in(inputs)]
        before = self._largest if len(self._largest) == len(sizes) else [0] * len(sizes)
        self._largest = list(map(max, sizes, before))
        return self._largest != before


class Steering:
    def __init__(
        self,
        loops: list[Line],
        branches: Branches,
        unseen: Unseen,
        on_evaluated: Callable[[float], None],
    ) -> None:
        """`loops` are those around the steps. `on_evaluated` is given the turns left out."""
        self._loops, self._branches, self._on_evaluated = loops, branches, on_evaluated
        self._runs: dict[Line, _Run] = {}  # the innermost last
        self._leaving: Line | None = None
        self._skim: Skim | None = None  # of the steps
        self._skimmed: list[Line] = []
        self._on_skimmed: Callable[[], None] = lambda: None
        self._unseen = unseen
        self._thread = threading.get_ident()
        self._ends_turn = False
        self.calls_in_turn = 0  # of the loop that is skimmed

    def __bool__(self) -> bool:
        """To the job's other threads, nothing holds the handles."""
        return threading.get_ident() == self._thread

    @property
    def is_skimming(self) -> bool:
        return self._skim is not None

    def skim(self, loops: list[Line], scan: Scan, then: Callable[[], None]) -> None:
        """The first of the loops takes the batches, and the data has ended when the last does."""
        self._skim, self._skimmed, self._on_skimmed = Skim(scan), loops, then
        self._unseen.add_scan_of_steps(scan)

    def end_turn(self) -> None:
        """Of the loop that is skimmed, at the call of a model that is about to be made."""
        self._ends_turn = True

    def leave(self, loop: Line) -> None:
        """As it, or a loop of steps within it, next begins a turn."""
        self._leaving = loop

    def before_step_call(self, elements: int, inputs: list[Any]) -> None:
        """Of a model, from where the steps call it."""
        if self._ends_turn:
            self._ends_turn, self.calls_in_turn = False, 0
            raise _EndOfTurn(self._skimmed[0])
        run = self._runs.get(self._skimmed[0]) if self._skim else None
        self.calls_in_turn = self.calls_in_turn + 1 if run and run.is_judged else 1
        if self._skim is None or run is None or run.is_judged:
            return
        run.is_judged = True
        running = list(self._runs)
        inner = running[running.index(self._skimmed[0]) + 1 :]
        turns = [run_length.turns_at(loop) or 0 for loop in inner]
        is_largest = self._skim.is_largest(elements, turns, inputs)
        if not self._skim.scan.goes_on():
            self._end_skim()
        elif not is_largest and not run_length.is_midway(self._skimmed[0]):
            run.skipped += 1
            raise _EndOfTurn(self._skimmed[0])

    def before_evaluating_call(self, elements: int, inputs: list[Any]) -> None:
        loop, run = next(reversed(self._runs.items()), (None, None))
        if loop is None or run is None or run.is_judged or loop in self._loops:
            return
        run.is_judged = True
        if run.batches != loading.batches:
            return  # its DataLoader is steered instead
        if run.skim is None:
            shapes = [shape_of(leaf) for leaf in leaves_of(inputs)]
            is_bounded = LoopReading(loop).bounds(places.own_lines()[0], shapes)
            run.skim = Skim(Scan(run_length.turns_at(loop), is_bounded=is_bounded))
            self._unseen.scans.append(run.skim.scan)
        is_largest = run.skim.is_largest(elements, [], inputs)
        if run.turns <= EVALUATED_BATCHES or log.launches < run.first_launch + _EVALUATED_LAUNCHES:
            run.skim.scan.start_clock()
        elif not run.skim.scan.goes_on():
            run.skipped += max(1, (run_length.turns_at(loop) or 0) - run.turns + 1)
            raise _EndOfTurn(loop, ends_loop=True)
        elif not is_largest and not run_length.is_midway(loop):
            run.skipped += 1
            raise _EndOfTurn(loop)

    # The handles call these.

    def decide(self, line: int, test: Any) -> bool:
        if places.is_in_module():
            return bool(test)
        return self._branches.decide(sys._getframe(1), line, bool(test))

    def is_early(self, line: int) -> bool:
        return self._branches.is_early(sys._getframe(1), line)

    def begin_turn(self, line: int) -> None:
        loop = sys._getframe(1).f_code.co_filename, line
        if self._leaving and (loop in self._loops or loop == self._leaving):
            raise _EndOfTurn(self._leaving, ends_loop=True)
        run = self._runs.get(loop) or self._runs.setdefault(loop, _Run())
        run.turns += 1
        run.is_judged = False

    def what_ends_turn(self, line: int) -> Any:
        loop, error = (sys._getframe(1).f_code.co_filename, line), sys.exc_info()[1]
        if isinstance(error, _EndOfTurn):
            return _EndOfTurn if error.loop == loop else ()
        # What follows the loop may yet be reached.
        return Exception if loop in self._loops else ()

    def ends_loop(self) -> bool:
        error = sys.exc_info()[1]
        if isinstance(error, Exception):
            self._unseen.has_caught_error = True
            notes.note_failure_when_steered(error)
            self._end_skim()
        return getattr(error, "ends_loop", True)

    @staticmethod
    def has_missed(line: int, counter: Any) -> bool:
        traceback = sys.exc_info()[2]
        return type(counter) is int and traceback is not None and traceback.tb_lineno < line

    def end_loop(self, line: int) -> None:
        loop = sys._getframe(1).f_code.co_filename, line
        run = self._runs.pop(loop, None)
        if loop == self._leaving:
            self._leaving = None
        if run is not None and run.skim is not None:
            run.skim.scan.is_whole |= not run.skim.scan.is_cut_short
            self._on_evaluated(run.skipped)
        if self._skim is None or sys.exc_info()[1] is not None:
            return
        if loop == self._skimmed[-1]:
            self._skim.scan.is_whole = True
            self._end_skim()
        elif run and run.skipped == run.turns and loop not in self._loops:
            raise _EndOfTurn(self._loops[0])  # it has gathered no gradients for the update

    def _end_skim(self) -> None:
        if self._skim is not None:
            self._skim = None
            self._on_skimmed()
