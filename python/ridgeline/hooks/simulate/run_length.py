"""How many steps a job will take: from its trainer, or from the loops that it is in."""

from __future__ import annotations

import ast
import functools
import linecache
import math
import operator
import sys
import traceback
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, NamedTuple

from ..observe.frames import owner_of
from ..observe.variables import variables_of

_PASS_THROUGH = {"enumerate", "tqdm", "track", "reversed", "iter", "list", "progress_bar"}
_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
}


class Loop(NamedTuple):
    place: tuple[str, int]
    turns: int | None
    may_skip: bool  # an `if` may keep a turn from reaching the running line


def _frames() -> Iterator[FrameType]:
    return (frame for frame, _ in traceback.walk_stack(sys._getframe()))


def _value(node: ast.expr, frame: FrameType) -> Any:
    """Only what is free of side effects is evaluated."""
    if isinstance(node, ast.Constant):
        return node.value
    if isinstance(node, ast.Name):
        return {**frame.f_globals, **variables_of(frame)}[node.id]
    if isinstance(node, ast.Attribute):
        return getattr(_value(node.value, frame), node.attr)
    if isinstance(node, ast.Subscript):
        return _value(node.value, frame)[_value(node.slice, frame)]
    if isinstance(node, ast.BinOp):
        return _OPERATORS[type(node.op)](_value(node.left, frame), _value(node.right, frame))
    if isinstance(node, (ast.List, ast.Tuple)):
        return node.elts
    if not isinstance(node, ast.Call):
        raise ValueError
    name = getattr(node.func, "id", None) or getattr(node.func, "attr", "")
    if name in _PASS_THROUGH:
        return _value(node.args[0], frame)
    functions: dict[str, Any] = {"range": range, "trange": range, "len": len, "int": int}
    functions["zip"] = lambda *parts: min(parts, key=len)
    return functions[name](*(_value(argument, frame) for argument in node.args))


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
    counter, limit = _value(test.left, frame), _value(test.comparators[0], frame)
    if type(counter) is not int:
        raise ValueError
    return int(limit) + isinstance(test.ops[0], (ast.LtE, ast.Gt))


def _stays_off(test: ast.expr | None, frame: FrameType) -> bool:
    """As `args.dry_run` does, or `step == 0 and eval_only`."""
    if isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And):
        settings = (part for part in test.values if isinstance(part, (ast.Name, ast.Attribute)))
        return any(_value(setting, frame) is False for setting in settings)
    return isinstance(test, ast.Attribute) and not _value(test, frame)


def _turns(loop: ast.For | ast.While, frame: FrameType) -> int | None:
    try:
        ends = [test for test in _breaks(loop) if not _stays_off(test, frame)]
        if isinstance(loop, ast.For):
            return None if ends else len(_value(loop.iter, frame))
        if not isinstance(loop.test, ast.Constant):
            return None if ends else _limit(loop.test, frame, ast.Lt, ast.LtE)
        return min(_limit(test, frame, ast.Gt, ast.GtE, ast.Eq) for test in ends)
    except Exception:  # whatever the job's own objects raise
        return None


@functools.cache
def _blocks_in(path: str) -> list[Any]:
    tree = ast.parse("".join(linecache.getlines(path)))
    kinds = (ast.FunctionDef, ast.For, ast.While, ast.If)
    return [node for node in ast.walk(tree) if isinstance(node, kinds)]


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
    for frame in _frames():
        path = frame.f_code.co_filename
        if (owner := owner_of(path)) not in ("user", "library"):
            continue
        for block in _blocks_around(path, frame.f_lineno or 0):
            if isinstance(block, ast.If):
                may_skip |= owner == "user" and not block.orelse
            else:
                found.append(Loop((path, block.lineno), _turns(block, frame), may_skip))
                may_skip = False
    # A `while` may count the steps of all the loops within it, or its own turns.
    for depth, loop in enumerate(found):
        if depth > 0 and "while" in linecache.getline(*loop.place):
            found[depth] = loop._replace(turns=None)
    return found


def turns_of(running: list[Loop]) -> int | None:
    turns = [loop.turns for loop in running]
    return None if not turns or None in turns else math.prod(filter(None, turns))


def _running(module: str, name: str) -> Any:
    kind = getattr(sys.modules.get(module), name, ())
    owners = (
        variables_of(f).get("self") for f in _frames() if f.f_code.co_varnames[:1] == ("self",)
    )
    return next((owner for owner in owners if isinstance(owner, kind)), None)


class Trainer(NamedTuple):
    steps: int | None
    finish: Callable[[], None]  # has it evaluate, save and stop after this step


def trainer() -> Trainer | None:
    """That of Transformers or of Lightning, if one is training."""
    if (hugging := _running("transformers.trainer", "Trainer")) and hugging.is_in_train:

        def finish() -> None:
            hugging.control.should_evaluate = hugging.args.eval_strategy != "no"
            hugging.control.should_save = hugging.args.save_strategy != "no"
            hugging.control.should_training_stop = True

        return Trainer(hugging.state.max_steps, finish)
    for package in ("lightning.pytorch", "pytorch_lightning"):
        if (lightning := _running(package, "Trainer")) and lightning.training:
            steps = lightning.estimated_stepping_batches
            stop = functools.partial(setattr, lightning, "should_stop", True)
            return Trainer(int(steps) if 0 < steps < math.inf else None, stop)
    return None


def tokens_left() -> int | None:
    """Of the longest answer that Transformers' `generate` may give. None outside it."""
    for frame in _frames():
        if frame.f_globals.get("__name__") == "transformers.generation.utils":
            own = variables_of(frame)
            if own.get("stopping_criteria") is not None and "input_ids" in own:
                done = own.get("cur_len") or own["input_ids"].shape[-1]
                return max(0, (own["stopping_criteria"].max_length or done) - done)
    return None
