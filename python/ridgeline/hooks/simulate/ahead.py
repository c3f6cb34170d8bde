"""The lines of the job's own code that may yet run a model, and which of them have."""

from __future__ import annotations

import ast
import contextlib
import functools
import inspect
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import Any, NamedTuple

import torch

from ..core.tensors import parameters_of
from ..observe.frames import owner_of, short_path
from ..observe.variables import variables_of
from . import handles
from .conditions import Chance, Conditions
from .run_length import running_frames, tree_of, value_of

Line = tuple[str, int]

# What libraries call their methods that run a model.
_VERBS = {"forward", "generate", "evaluate", "predict", "validate", "test", "fit"}
_USUAL_NAMES = {"model", "net"}


class Site(NamedTuple):
    path: str
    lines: range
    calls: set[str]  # as they are written

    def __str__(self) -> str:
        return f"{short_path(self.path)}:{self.lines[0]}"


def _calls(nodes: Iterable[ast.AST]) -> Iterator[ast.Call]:
    return (part for node in nodes for part in ast.walk(node) if isinstance(part, ast.Call))


def _name_of(callee: ast.expr) -> str:
    return str(getattr(callee, "id", None) or getattr(callee, "attr", ""))


def _is_model(value: Any) -> bool:
    return issubclass(type(value), torch.nn.Module) and next(parameters_of(value), None) is not None


def _names_of_models(frames: list[FrameType]) -> set[str]:
    """The variables that hold one, the attributes of `self` that do, and those models' parts."""
    named: list[tuple[str, Any]] = []
    for frame in frames:
        variables = {**frame.f_globals, **variables_of(frame)}
        named += [*variables.items(), *getattr(variables.get("self"), "__dict__", {}).items()]
    models = [(name, value) for name, value in named if _is_model(value)]
    parts = [part for _, model in models for part in model.named_children() if _is_model(part[1])]
    return {name for name, _ in models} | {f"self.{name}" for name, _ in parts} | _USUAL_NAMES


@functools.cache
def _functions() -> list[tuple[str, Any]]:
    nodes = ((path, node) for path in handles.paths for node in ast.walk(tree_of(path)))
    return [(path, node) for path, node in nodes if isinstance(node, ast.FunctionDef)]


def _body_of(frame: FrameType) -> list[ast.stmt]:
    code, line = frame.f_code, frame.f_lineno or 0
    if code.co_name == "<module>":
        return tree_of(code.co_filename).body
    named = (f for path, f in _functions() if (path, f.name) == (code.co_filename, code.co_name))
    return next((f.body for f in named if f.lineno <= line <= f.end_lineno), [])


def _yet_to_run(block: list[Any], line: int) -> Iterator[ast.stmt]:
    for statement in block:
        is_running = statement.lineno <= line <= statement.end_lineno
        if statement.lineno > line or (is_running and isinstance(statement, (ast.For, ast.While))):
            yield statement
        elif is_running:
            for inner in (getattr(statement, name, []) for name in ("body", "orelse", "finalbody")):
                if inner and inner[0].lineno <= line <= inner[-1].end_lineno:
                    yield from _yet_to_run(inner, line)


class Ahead:
    """Models and functions are known by their names, so a line may be suspected in vain."""

    def __init__(self, conditions: Conditions, lines_run: set[Line]) -> None:
        """`lines_run` has the lines under which a model has run. Its owner adds to it."""
        self._conditions, self._lines_run = conditions, lines_run
        frames = [f for f in running_frames() if owner_of(f.f_code.co_filename) == "user"]
        self._runners = _names_of_models(frames) | _VERBS
        self._add_functions()
        self._sites = [
            site
            for frame in frames
            for site in self._sites_in(_yet_to_run(_body_of(frame), frame.f_lineno), frame)
        ]

    def unreached(self) -> list[Site]:
        return [site for site in self._sites if not self._has_run(site.path, site.lines)]

    def repeats_what_ran(self, site: Site) -> bool:
        """Its calls are written just as others are, under which a model has been seen to run."""
        calls = (node for node in ast.walk(tree_of(site.path)) if isinstance(node, ast.Call))
        ran = (c for c in calls if self._has_run(site.path, range(c.lineno, c.lineno + 1)))
        return site.calls <= set(map(ast.unparse, ran))

    def may_run_model(self, frame: FrameType) -> bool:
        return frame.f_code.co_name in self._runners

    def awaits(self, block: list[ast.stmt], frame: FrameType) -> bool:
        """Whether a line of the block may run a model, and has not."""
        return any(not self._has_run(s.path, s.lines) for s in self._sites_in(block, frame))

    def _has_run(self, path: str, lines: range) -> bool:
        return any((path, line) in self._lines_run for line in lines)

    def _is_runner(self, callee: ast.expr) -> bool:
        name = _name_of(callee)
        if isinstance(callee, ast.Attribute) and name in ("train", "eval"):
            return False  # these only set a model's mode
        return name in self._runners or ast.unparse(callee) in self._runners

    def _add_functions(self) -> None:
        others = [(f.name, [call.func for call in _calls(f.body)]) for _, f in _functions()]
        while found := {name for name, callees in others if any(map(self._is_runner, callees))}:
            self._runners |= found
            others = [(name, callees) for name, callees in others if name not in found]

    def _is_namesake(self, callee: ast.expr, frame: FrameType) -> bool:
        """As an optimiser's `step` is of the user's own."""
        with contextlib.suppress(Exception):  # it may not exist yet
            function = inspect.unwrap(value_of(callee, frame))
            if inspect.isroutine(function) and _name_of(callee) not in _VERBS:
                code = getattr(function, "__code__", None)
                return code is None or owner_of(code.co_filename) != "user"
        return False

    def _sites_in(self, block: Iterable[Any], frame: FrameType) -> Iterator[Site]:
        for statement in block:
            if isinstance(statement, (ast.FunctionDef, ast.ClassDef)):
                continue
            parts = ast.iter_child_nodes(statement)
            head = [part for part in parts if isinstance(part, (ast.expr, ast.withitem))]
            calls = [call for call in _calls(head) if self._is_runner(call.func)]
            if texts := {ast.unparse(c) for c in calls if not self._is_namesake(c.func, frame)}:
                last = max(getattr(part, "end_lineno", statement.lineno) for part in head)
                yield Site(frame.f_code.co_filename, range(statement.lineno, last + 1), texts)
            for name in ("body", "orelse", "finalbody"):
                if not isinstance(statement, ast.If) or self._may_take(statement, name, frame):
                    yield from self._sites_in(getattr(statement, name, []), frame)

    def _may_take(self, branch: ast.If, arm: str, frame: FrameType) -> bool:
        return self._conditions.chance(branch.test, arm == "body", frame) != Chance.NEVER
