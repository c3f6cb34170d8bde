"""Takes, once and at once, each branch of the job's loops that it would take only later."""

from __future__ import annotations

import ast
import functools
from types import FrameType

from .ahead import Ahead, Line
from .conditions import Chance, Conditions
from .handles import is_exit
from .run_length import loops, running_frames, tree_of


@functools.cache
def _branches_in(path: str) -> dict[int, tuple[ast.If, int | None]]:
    """By its line, each `if`, with the line of the innermost loop around it in its function."""
    found = {}

    def visit(node: ast.AST, loop: int | None) -> None:
        if isinstance(node, ast.If):
            found[node.lineno] = node, loop
        elif isinstance(node, (ast.For, ast.While, ast.FunctionDef)):
            loop = None if isinstance(node, ast.FunctionDef) else node.lineno
        for child in ast.iter_child_nodes(node):
            visit(child, loop)

    visit(tree_of(path), None)
    return found


def _ends(block: list[ast.stmt], *, is_in_loop: bool) -> bool:
    """The loop, or the job."""
    exits = (line for line in block if is_exit(line) or isinstance(line, ast.Raise))
    return any(is_in_loop or not isinstance(line, ast.Return) for line in exits)


class Branches:
    def __init__(self, loops: set[Line], conditions: Conditions, ahead: Ahead) -> None:
        self._loops, self._conditions, self._ahead = loops, conditions, ahead
        self._running = {frame.f_code for frame in running_frames()}
        self._decided: set[Line] = set()
        self._taken_early: dict[Line, bool] = {}  # and whether it runs a model
        self._staying: Line | None = None  # the branch whose exit is to be passed over
        self.forced = 0

    def decide(self, frame: FrameType, line: int, outcome: bool) -> bool:
        place = frame.f_code.co_filename, line
        if place in self._decided:
            if not outcome or place not in self._taken_early:
                return outcome
            # What it changes must not be changed twice, and one evaluation is enough.
            if not self._taken_early[place]:
                del self._taken_early[place]
            return False
        branch, loop = _branches_in(place[0]).get(line, (None, None))
        if branch is None or not self._recurs(frame, loop):
            self._decided.add(place)
            return outcome
        taken, other = (branch.body, branch.orelse) if outcome else (branch.orelse, branch.body)
        runs_model = self._ahead.awaits(other, frame)
        ends = _ends(other, is_in_loop=loop is not None)
        if self._ahead.awaits(taken, frame):
            return outcome
        self._decided.add(place)
        chance = self._conditions.chance(branch.test, not outcome, frame)
        # With an `else`, a test that cannot be read is likely to be a setting.
        if chance < (Chance.MAYBE if runs_model and not branch.orelse else Chance.IN_TIME):
            return outcome
        if ends:  # as one that evaluates for the last time does
            if outcome or not runs_model or not is_exit(other[-1]):
                return outcome
            self._staying = place
        elif not outcome and not branch.orelse:
            self._taken_early[place] = runs_model
        self.forced += 1
        return not outcome

    def is_early(self, frame: FrameType, line: int) -> bool:
        """Asked at the exit with which a branch ends."""
        if self._staying != (frame.f_code.co_filename, line):
            return False
        self._staying = None
        return True

    def _recurs(self, frame: FrameType, loop: int | None) -> bool:
        """A branch does with the steps or the epochs, and not within the making of a batch."""
        if loop is not None:
            return (frame.f_code.co_filename, loop) in self._loops
        is_of_steps = frame.f_code in self._running or self._ahead.may_run_model(frame)
        return is_of_steps and any(running.place in self._loops for running in loops())
