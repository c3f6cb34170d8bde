"""Whether a job may change its dataset between epochs, which lasting workers would not see.

It may do so long after the steps that are checked, as a curriculum does. So the source is searched,
by name, since the dataset may have any alias there. Python's own parser is the faster for that.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from .survey import Site, Survey

_LOOPS = ast.For, ast.While


def _within(tree: ast.AST, *kinds: type) -> Iterator[ast.AST]:
    for outer in ast.walk(tree):
        if isinstance(outer, kinds) and getattr(outer, "name", "") != "__init__":
            yield from ast.walk(outer)


def _changes(node: ast.AST, names: dict[str, list[str]]) -> bool:
    match node:
        case ast.Attribute(value=ast.Attribute(attr="dataset")):
            return True
        case (
            ast.Attribute(attr=name, ctx=ast.Store())
            | ast.Subscript(value=ast.Attribute(attr=name), ctx=ast.Store())
        ):
            return name in names["attributes"]
        case ast.Subscript(value=ast.Name(id=name), ctx=ast.Store()):
            return name in names["variables"]
        case ast.Global(names=declared):
            return not set(declared).isdisjoint(names["variables"])
        case ast.Call(func=ast.Attribute(value=owner, attr=name)):
            return name in names["methods"] and ast.unparse(owner) != "self"
    return False


def _may_change(tree: ast.Module, names: dict[str, list[str]]) -> bool:
    script = [part for part in tree.body if not isinstance(part, ast.FunctionDef | ast.ClassDef)]
    globals_set = {
        node.id
        for part in script
        for node in _within(part, *_LOOPS)
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
    }
    repeated = _within(tree, *_LOOPS, ast.FunctionDef)
    return not globals_set.isdisjoint(names["variables"]) or any(
        _changes(node, names) for node in repeated
    )


def stays_the_same(survey: Survey, loader: Site) -> bool:
    names = loader.facts.get("names")
    trees = (ast.parse(file.read_bytes()) for file in survey.files)
    try:
        return names is not None and not any(_may_change(tree, names) for tree in trees)
    except SyntaxError:  # the job's Python may be newer than this one
        return False
