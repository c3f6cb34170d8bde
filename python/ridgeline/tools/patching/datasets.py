"""Whether a job may change its dataset, which workers would not see until they start again.

It may do so long after the steps that are checked, as a curriculum does. So all its source is
searched, with Python's own parser, which is the faster for that.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from .survey import Site, Survey


def _repeated(tree: ast.Module, made_at: int) -> Iterator[ast.AST]:
    """All that is in a loop, or in a function other than the one that makes the loader."""
    for outer in ast.walk(tree):
        is_other = isinstance(outer, ast.FunctionDef | ast.Lambda) and not (
            outer.lineno <= made_at <= (outer.end_lineno or 0)
        )
        if is_other or isinstance(outer, ast.For | ast.While):
            yield from ast.walk(outer)


def _is_alias(node: ast.AST, aliases: list[str]) -> bool:
    if isinstance(node, ast.Attribute):  # a variable is an attribute of its module
        return f".{node.attr}" in aliases or node.attr in aliases
    return isinstance(node, ast.Name) and node.id in aliases


def _touches(tree: ast.Module, aliases: list[str], made_at: int) -> bool:
    """In any way but to take its length."""
    measured = {
        argument
        for call in ast.walk(tree)
        if isinstance(call, ast.Call) and getattr(call.func, "id", "") == "len"
        for argument in call.args
    }
    return any(
        _is_alias(node, aliases) for node in _repeated(tree, made_at) if node not in measured
    )


def is_touched(survey: Survey, loader: Site) -> bool:
    try:
        return any(
            _touches(
                ast.parse(file.read_bytes()),
                loader.facts["aliases"],
                made_at=loader.line if file == loader.source.path else 0,
            )
            for file in survey.files
        )
    except SyntaxError:  # the job's Python may be newer than this one
        return True


def stays_the_same(survey: Survey, loader: Site) -> bool:
    return loader.facts["has_all_aliases"] and not is_touched(survey, loader)
