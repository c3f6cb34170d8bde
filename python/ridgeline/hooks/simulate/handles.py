"""Gives each loop and `if` of the job's own code a handle, by which `steering` can take hold.

Until then a handle only reads a builtin that is None. This module is loaded before PyTorch is.
"""

from __future__ import annotations

import ast
import builtins
import re
from typing import Any

from . import source

_HOLDER = "__ridgeline__"
_LOOP = f"""
try:
    while True:
        try:
            {_HOLDER} and {_HOLDER}.begin_turn(LINE)
        except ({_HOLDER}.what_ends_turn(LINE) if {_HOLDER} else ()):
            if {_HOLDER}.ends_loop():
                break
finally:
    {_HOLDER} and {_HOLDER}.end_loop(LINE)
"""
_TEST = f"{_HOLDER}.decide(LINE, ...) if {_HOLDER} else ..."
_EXIT = f"if not ({_HOLDER} and {_HOLDER}.is_early(LINE)): ..."
_COUNT = f"if {_HOLDER}.has_missed(LINE, ...): ..."
_COMPILED = re.compile(r"jit|vectorize|kernel|script")  # by a decorator, from its bytecode
_INNER_WORK = ("forward", "__getitem__")

paths: list[str] = []  # of the files that were looked at
loops: set[tuple[str, int]] = set()  # the places of those that have a handle


def hold(steering: Any) -> None:
    setattr(builtins, _HOLDER, steering)


def is_exit(line: ast.stmt) -> bool:
    """From a loop, a function or the job."""
    is_call = isinstance(line, ast.Expr) and isinstance(line.value, ast.Call)
    return isinstance(line, (ast.Break, ast.Return)) or (is_call and "exit(" in ast.unparse(line))


def _made(template: str, at: ast.stmt) -> Any:
    made = ast.parse(template.replace("LINE", str(at.lineno))).body[0]
    for node in ast.walk(made):
        if "lineno" in node._attributes:
            vars(node).update(lineno=at.lineno, end_lineno=at.lineno)
            vars(node).update(col_offset=0, end_col_offset=0)
    return made


def _holds(node: ast.AST, *kinds: type) -> bool:
    return any(isinstance(part, kinds) for part in ast.walk(node))


class _Handles(ast.NodeTransformer):
    def __init__(self, path: str) -> None:
        self._path = path
        self.has_changed = False

    def visit(self, node: ast.AST) -> Any:
        return node if isinstance(node, (ast.expr, ast.AsyncFunctionDef)) else super().visit(node)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> Any:
        is_compiled = any(_COMPILED.search(ast.unparse(mark)) for mark in node.decorator_list)
        if is_compiled or node.name in _INNER_WORK or _holds(node, ast.Yield, ast.YieldFrom):
            return node
        return self.generic_visit(node)

    def visit_If(self, node: ast.If) -> Any:
        self.generic_visit(node)
        if is_exit(node.body[-1]):
            guard = _made(_EXIT, node)
            guard.body, node.body[-1] = [node.body[-1]], guard
        choice = _made(_TEST, node).value
        choice.body.args[1] = choice.orelse = node.test
        node.test, self.has_changed = choice, True
        return node

    def visit_For(self, node: ast.For | ast.While) -> Any:
        if not _holds(node, ast.Call):
            return node
        loops.add((self._path, node.lineno))
        whole = _made(_LOOP, node)
        turn = whole.body[0].body[0]
        # A turn that is ended early must still count itself.
        for line in node.body:
            if isinstance(line, ast.AugAssign) and not isinstance(line.target, ast.Subscript):
                count = _made(_COUNT, line)
                count.test.args[1] = _made(ast.unparse(line.target), line).value
                count.body = [line]
                turn.handlers[0].body.append(count)
        self.generic_visit(node)
        turn.body += node.body
        node.body, whole.body, self.has_changed = [turn], [node], True
        return whole

    visit_While = visit_For


def _add_handles(tree: ast.Module, path: str) -> bool:
    paths.append(path)
    handles = _Handles(path)
    handles.visit(tree)
    return handles.has_changed


def install() -> None:
    hold(None)
    source.edits.append(_add_handles)
