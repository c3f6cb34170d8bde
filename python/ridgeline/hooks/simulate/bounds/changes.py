"""The variables, attributes and keys that the job's code may change while a loop runs."""

from __future__ import annotations

import ast
import functools
import re
from collections.abc import Iterator
from typing import NamedTuple

from .. import handles
from ..run_length import running_frames, tree_of

_MUTATORS = re.compile(r"(append|pop)(left)?|extend|insert|remove|clear|add|update|setdefault")
_SETUP = ("__init__", "__post_init__")


class Change(NamedTuple):
    name: str  # that of an attribute or a key starts with a dot
    is_in_place: bool = False


def name_of(node: ast.AST) -> str:
    if isinstance(node, ast.Subscript) and isinstance(key := getattr(node.slice, "value", 0), str):
        return f".{key}"
    return f".{node.attr}" if isinstance(node, ast.Attribute) else getattr(node, "id", "")


def _made_by(node: ast.AST) -> Iterator[Change]:
    if isinstance(getattr(node, "ctx", None), (ast.Store, ast.Del)):
        yield Change(name_of(node))
        if isinstance(node, ast.Subscript):  # an array keeps its size, and a dictionary may not
            yield Change(name_of(node.value), is_in_place=not name_of(node))
    elif isinstance(node, ast.Attribute) and _MUTATORS.fullmatch(node.attr):
        yield Change(name_of(node.value), is_in_place=True)


@functools.cache
def assigned_in(block: ast.AST) -> frozenset[str]:
    """Its variables."""
    changes = (change for node in ast.walk(block) for change in _made_by(node))
    return frozenset(c.name for c in changes if not c.is_in_place and c.name.isidentifier())


@functools.cache
def _changes_in(path: str) -> list[tuple[Change, str, bool]]:
    """Each with its function's name, and whether it is in a loop."""
    found: list[tuple[Change, str, bool]] = []

    def visit(node: ast.AST, function: str, is_in_loop: bool) -> None:
        if isinstance(node, ast.FunctionDef):
            function, is_in_loop = node.name, False
        elif isinstance(node, (ast.Global, ast.Nonlocal)):
            found.extend((Change(name), function, True) for name in node.names)
        for change in _made_by(node):
            # A plain variable is followed through its own function.
            if change.is_in_place or change.name.startswith("."):
                found.append((change, function, is_in_loop))
        for child in ast.iter_child_nodes(node):
            visit(child, function, is_in_loop or isinstance(node, (ast.For, ast.While)))

    visit(tree_of(path), "<module>", False)
    return found


def possible_changes(*other_paths: str) -> set[Change]:
    """All but those of constructors, and of running functions outside their loops."""
    running = {frame.f_code.co_name for frame in running_frames()} | {"<module>"}
    return {
        change
        for path in {*handles.paths, *other_paths}
        for change, function, is_in_loop in _changes_in(path)
        if function not in _SETUP and (is_in_loop or function not in running)
    }
