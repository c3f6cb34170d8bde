"""Whether the test of an `if` will come out another way later in the run."""

from __future__ import annotations

import ast
import enum
import functools
import math
import operator
import re
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from .run_length import ARITHMETIC, COMPARISONS, tree_of, value_of

_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    **ARITHMETIC,
    **COMPARISONS,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
    ast.In: lambda item, items: item in items,
    ast.NotIn: lambda item, items: item not in items,
}
_COUNTS = re.compile(r"\b(t?range|enumerate|count)\(")
_FAR = 10**9  # for a counter with no known limit


class Chance(enum.IntEnum):
    NEVER = 0
    MAYBE = 1  # it hangs on data, or on a call
    IN_TIME = 2  # a counter will bring it about
    NOW = 3


@functools.cache
def _changing_in(path: str) -> tuple[set[str], set[str]]:
    """What a file's loops assign to, and which of those count."""
    assigned: set[str] = set()
    counters: set[str] = set()
    for node in ast.walk(tree_of(path)):
        if isinstance(node, ast.AugAssign):
            counters.add(ast.unparse(node.target))
        elif isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mod):
            counters.update(map(ast.unparse, _leaves(node.left)))
        elif isinstance(node, ast.For) and _COUNTS.search(ast.unparse(node.iter)):
            counters.add(ast.unparse(getattr(node.target, "elts", [node.target])[0]))
        if isinstance(node, (ast.For, ast.While)):
            stores = (part for part in ast.walk(node) if type(vars(part).get("ctx")) is ast.Store)
            assigned.update(map(ast.unparse, stores))
    return assigned, counters


def _operands(node: ast.expr) -> tuple[Any, list[ast.expr]]:
    if isinstance(node, ast.BinOp):
        return node.op, [node.left, node.right]
    if isinstance(node, ast.Compare) and len(node.ops) == 1:
        return node.ops[0], [node.left, *node.comparators]
    return None, getattr(node, "elts", [])


def _leaves(node: ast.expr) -> Iterator[ast.expr]:
    operands = _operands(node)[1]
    for operand in operands:
        yield from _leaves(operand)
    if not operands:
        yield node


def _result(node: ast.expr, leaves: dict[str, Any]) -> Any:
    kind, operands = _operands(node)
    if not operands:
        return leaves[ast.unparse(node)]
    values = [_result(operand, leaves) for operand in operands]
    return values if kind is None else _OPERATORS[type(kind)](*values)


def _later_values(now: int, limit: int, leaves: dict[str, Any]) -> set[int]:
    """Those at which a comparison with the other leaves, or a remainder by them, may change."""
    flat = (
        n for leaf in leaves.values() for n in (leaf if type(leaf) in (list, tuple) else [leaf])
    )
    marks = {int(n) for n in flat if type(n) in (int, float) and 1 <= n < math.inf}
    near = {value for n in marks for value in (n, now + n, (now // n + 1) * n)} | {now, limit}
    return {value + by for value in near for by in (-1, 0, 1) if now < value + by <= limit}


class Conditions:
    def __init__(self, limits: dict[str, int]) -> None:
        """`limits` has, by a counter's name, a value that it will not pass."""
        self._limits = limits

    def chance(self, test: ast.expr, outcome: bool, frame: FrameType) -> Chance:
        if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
            return self.chance(test.operand, not outcome, frame)
        if isinstance(test, ast.BoolOp):
            chances = [self.chance(part, outcome, frame) for part in test.values]
            return min(chances) if isinstance(test.op, ast.And) == outcome else max(chances)
        try:
            return self._chance_of_one(test, outcome, frame)
        except Exception:  # it is not plain arithmetic, or the job's own objects raise
            return Chance.MAYBE

    def _chance_of_one(self, test: ast.expr, outcome: bool, frame: FrameType) -> Chance:
        leaves = {ast.unparse(leaf): value_of(leaf, frame) for leaf in _leaves(test)}
        is_identity = isinstance(_operands(test)[0], (ast.Is, ast.IsNot))
        if not is_identity and any(hasattr(value, "shape") for value in leaves.values()):
            return Chance.MAYBE
        if bool(_result(test, leaves)) == outcome:
            return Chance.NOW
        assigned, counters = _changing_in(frame.f_code.co_filename)
        counting = [name for name in leaves if name in counters and type(leaves[name]) is int]
        for name in counting:
            for value in _later_values(leaves[name], self._limits.get(name, _FAR), leaves):
                if bool(_result(test, {**leaves, name: value})) == outcome:
                    return Chance.IN_TIME
        others = set(leaves).difference(counting)
        return Chance.MAYBE if others & (assigned | counters) else Chance.NEVER
