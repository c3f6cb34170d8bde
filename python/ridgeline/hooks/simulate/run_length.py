"""How many steps a job will take: from its trainer, or from the loops that it is in."""

from __future__ import annotations

import ast
import contextlib
import functools
import itertools
import linecache
import math
import operator
import re
import sys
import traceback
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, NamedTuple

from ..observe.frames import owner_of
from ..observe.variables import variables_of
from .source import run_script

_PASS_THROUGH = {"enumerate", "tqdm", "track", "reversed", "iter", "list", "progress_bar"}
_EPOCHS = re.compile(r"^\s*(while|for (_|e|ep|fold|seed|run|trial) in)\b|epoch", re.I)
ARITHMETIC: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Pow: operator.pow,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}
COMPARISONS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}


class Loop(NamedTuple):
    place: tuple[str, int]
    turns: int | None
    may_skip: bool  # an `if` may keep a turn from reaching the running line
    limits: dict[str, int]  # by each counter of its turns, a value that it will not pass

    def is_of_epochs(self) -> bool:
        """So that each turn goes through the same data."""
        return _EPOCHS.search(linecache.getline(*self.place)) is not None


def running_frames() -> Iterator[FrameType]:
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    return itertools.takewhile(lambda frame: frame.f_code is not run_script.__code__, frames)


def value_of(node: ast.expr, frame: FrameType) -> Any:
    """Only what is free of side effects is evaluated."""
    if isinstance(node, ast.Constant):
        return node.value
    if isinstance(node, ast.Name):
        return {**frame.f_globals, **variables_of(frame)}[node.id]
    if isinstance(node, ast.Attribute):
        return getattr(value_of(node.value, frame), node.attr)
    if isinstance(node, ast.Subscript):
        return value_of(node.value, frame)[value_of(node.slice, frame)]
    if isinstance(node, ast.BinOp):
        return ARITHMETIC[type(node.op)](value_of(node.left, frame), value_of(node.right, frame))
    if isinstance(node, (ast.List, ast.Tuple)):
        return node.elts
    if not isinstance(node, ast.Call):
        raise ValueError
    name = getattr(node.func, "id", None) or getattr(node.func, "attr", "")
    if name in _PASS_THROUGH:
        return value_of(node.args[0], frame)
    functions: dict[str, Any] = {"range": range, "trange": range, "len": len, "int": int}
    functions["zip"] = lambda *parts: min(parts, key=len)
    return functions[name](*(value_of(argument, frame) for argument in node.args))


def _breaks(node: ast.AST) -> Iterator[ast.expr | None]:
    """For each `break` or `return` in a loop, the condition of the `if` that it stands in."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, (ast.Break, ast.Return)):
            yield node.test if isinstance(node, ast.If) else None
        elif not isinstance(child, (ast.For, ast.While, ast.FunctionDef)):
            yield from _breaks(child)


def _limit(test: ast.expr | None, frame: FrameType, *kinds: type) -> int:
    """The N of `step < N`, or of `step >= N`, where `step` is a counter."""
    if not isinstance(test, ast.Compare) or not isinstance(test.ops[0], kinds):
        raise ValueError
    counter, limit = value_of(test.left, frame), value_of(test.comparators[0], frame)
    if type(counter) is not int:
        raise ValueError
    return int(limit) + isinstance(test.ops[0], (ast.LtE, ast.Gt))


def _stays_off(test: ast.expr | None, frame: FrameType) -> bool:
    """As `args.dry_run` does, or `step == 0 and eval_only`."""
    if isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And):
        settings = (part for part in test.values if isinstance(part, (ast.Name, ast.Attribute)))
        return any(value_of(setting, frame) is False for setting in settings)
    return isinstance(test, ast.Attribute) and not value_of(test, frame)


def _turns(loop: ast.For | ast.While, frame: FrameType) -> int | None:
    try:
        ends = [test for test in _breaks(loop) if not _stays_off(test, frame)]
        if isinstance(loop, ast.For):
            return None if ends else len(value_of(loop.iter, frame))
        if not isinstance(loop.test, ast.Constant):
            return None if ends else _limit(loop.test, frame, ast.Lt, ast.LtE)
        return min(_limit(test, frame, ast.Gt, ast.GtE, ast.Eq) for test in ends)
    except Exception:  # whatever the job's own objects raise
        return None


def _limits(loop: ast.For | ast.While, frame: FrameType) -> dict[str, int]:
    found: list[tuple[str, int]] = []
    counters = {ast.unparse(line.target) for line in loop.body if isinstance(line, ast.AugAssign)}
    tests = [(test, (ast.Gt, ast.GtE, ast.Eq)) for test in _breaks(loop)]
    if isinstance(loop, ast.While):
        tests.append((loop.test, (ast.Lt, ast.LtE)))  # type: ignore[arg-type]
    else:
        counter = ast.unparse(getattr(loop.target, "elts", [loop.target])[0])
        counters.add(counter)
        with contextlib.suppress(Exception):  # whatever the job's own objects raise
            items = value_of(loop.iter, frame)
            is_range = isinstance(items, range) and isinstance(loop.target, ast.Name)
            found.append((counter, max(items[0], items[-1]) if is_range else len(items)))
    for test, kinds in tests:
        with contextlib.suppress(Exception):
            if isinstance(test, ast.Compare) and ast.unparse(test.left) in counters:
                found.append((ast.unparse(test.left), _limit(test, frame, *kinds)))
    return dict(sorted(found, reverse=True))  # the least of each is the last


@functools.cache
def tree_of(path: str) -> ast.Module:
    return ast.parse("".join(linecache.getlines(path)))


@functools.cache
def _blocks_in(path: str) -> list[Any]:
    kinds = (ast.FunctionDef, ast.For, ast.While, ast.If)
    return [node for node in ast.walk(tree_of(path)) if isinstance(node, kinds)]


@functools.cache
def _blocks_around(path: str, line: int) -> list[Any]:
    """Within the line's function, the innermost first."""
    around: list[Any] = []
    for block in _blocks_in(path):
        if block.body[0].lineno <= line <= block.end_lineno:
            around = [] if isinstance(block, ast.FunctionDef) else [block, *around]
    return around


def loops() -> list[Loop]:
    """Those that are running now, the innermost first."""
    found, may_skip = [], False
    for frame in running_frames():
        path = frame.f_code.co_filename
        if (owner := owner_of(path)) not in ("user", "library"):
            continue
        for block in _blocks_around(path, frame.f_lineno or 0):
            if isinstance(block, ast.If):
                may_skip |= owner == "user" and not block.orelse
            else:
                turns, limits = _turns(block, frame), _limits(block, frame)
                found.append(Loop((path, block.lineno), turns, may_skip, limits))
                may_skip = False
    # A `while` may count the steps of all the loops within it, or its own turns.
    for depth, loop in enumerate(found):
        if depth > 0 and "while" in linecache.getline(*loop.place):
            found[depth] = loop._replace(turns=None)
    return found


def running_loop(place: tuple[str, int]) -> Iterator[tuple[Any, FrameType]]:
    path, line = place
    for frame in running_frames():
        if frame.f_code.co_filename == path:
            blocks = _blocks_around(path, frame.f_lineno or 0)
            yield from ((block, frame) for block in blocks if block.lineno == line)


def turns_at(place: tuple[str, int]) -> int | None:
    """Of the running loop that begins there."""
    return next((_turns(loop, frame) for loop, frame in running_loop(place)), None)


@functools.cache
def _is_midway(loop: ast.For | ast.While, line: int) -> bool:
    first_lines: dict[tuple[str, type], int] = {}  # of a name's reads, and of its writes
    written_later = set()
    for name in (node for node in ast.walk(loop) if isinstance(node, ast.Name)):
        use = name.id, type(name.ctx)
        first_lines[use] = min(name.lineno, first_lines.get(use, name.lineno))
        if isinstance(name.ctx, ast.Store) and name.lineno >= line:
            written_later.add(name.id)
    return any(
        first_lines.get((name, ast.Load), line) <= first_lines[name, ast.Store] < line
        for name in written_later
    )


def is_midway(place: tuple[str, int]) -> bool:
    """The loop's turn has changed what it hands to the next, and would have changed it again.

    A sampler that doubles its input before it calls a model, and halves it after, is such a one.
    """
    return any(_is_midway(loop, frame.f_lineno) for loop, frame in running_loop(place))


def turns_of(running: list[Loop]) -> int | None:
    turns = [loop.turns for loop in running]
    return None if not turns or None in turns else math.prod(filter(None, turns))


def _running(module: str, name: str) -> Any:
    kind = getattr(sys.modules.get(module), name, ())
    owners = (
        variables_of(f).get("self")
        for f in running_frames()
        if f.f_code.co_varnames[:1] == ("self",)
    )
    return next((owner for owner in owners if isinstance(owner, kind)), None)


class Trainer(NamedTuple):
    steps: int | None
    evaluates: bool
    finish: Callable[[], None]  # has it evaluate, save and stop after this step


def trainer() -> Trainer | None:
    """That of Transformers or of Lightning, if one is training."""
    if (hugging := _running("transformers.trainer", "Trainer")) and hugging.is_in_train:
        evaluates = hugging.args.eval_strategy != "no"

        def finish() -> None:
            hugging.control.should_evaluate = evaluates
            hugging.control.should_save = hugging.args.save_strategy != "no"
            hugging.control.should_training_stop = True

        return Trainer(hugging.state.max_steps, evaluates, finish)
    for package in ("lightning.pytorch", "pytorch_lightning"):
        if (lightning := _running(package, "Trainer")) and lightning.training:
            steps = lightning.estimated_stepping_batches
            stop = functools.partial(setattr, lightning, "should_stop", True)
            known_steps = int(steps) if 0 < steps < math.inf else None
            return Trainer(known_steps, lightning.enable_validation, stop)
    return None


def tokens_left() -> int | None:
    """Of the longest answer that Transformers' `generate` may give. None outside it."""
    for frame in running_frames():
        if frame.f_globals.get("__name__") == "transformers.generation.utils":
            own = variables_of(frame)
            if own.get("stopping_criteria") is not None and "input_ids" in own:
                done = own.get("cur_len") or own["input_ids"].shape[-1]
                return max(0, (own["stopping_criteria"].max_length or done) - done)
    return None
