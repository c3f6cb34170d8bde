"""An edit, and the changes to calls that most are made of."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import libcst as cst

from .source import Change, Source

_TIGHT = cst.AssignEqual(cst.SimpleWhitespace(""), cst.SimpleWhitespace(""))
LINE_WIDTH = 100


@dataclass
class Edit:
    """It is timed, kept or dropped as a whole."""

    id: str
    reason: str
    assumption: str = ""  # that must stay true, which a comment in the code says too
    changes_precision: bool = False
    instead_of: str = ""  # an edit that makes this one needless
    changes: list[Change] = field(default_factory=list)
    flags: list[str] = field(default_factory=list)  # for a job that takes its settings from them

    def comment_on(self, source: Source, node: cst.CSTNode) -> None:
        """Says the assumption above a node, once in a file."""
        if not any(change.comment and change.source is source for change in self.changes):
            self.changes.append(Change(source, source.statement_of(node), comment=self.assumption))


def keyword_of(call: cst.Call, name: str) -> cst.Arg | None:
    return next((arg for arg in call.args if arg.keyword and arg.keyword.value == name), None)


def has_unpacking(call: cst.Call) -> bool:
    return any(arg.star for arg in call.args)


def _line_break(source: Source, call: cst.Call, node: cst.Call, width: int) -> Any:
    """That goes before one more argument of this width, if any. `node` is the call as it is now."""
    gaps = [node.whitespace_before_args]
    gaps += [
        arg.comma.whitespace_after for arg in node.args[:-1] if isinstance(arg.comma, cst.Comma)
    ]
    breaks = [gap for gap in gaps if isinstance(gap, cst.ParenthesizedWhitespace)]
    starts = [source.lines_of(arg).start for arg in call.args]
    is_one_a_line = len(set(starts)) == len(starts) and starts[-1:] > [source.lines_of(call).start]
    margin = source.column_of(source.statement_of(call))
    end = len(source.code(node).splitlines()[-1]) + (margin if breaks else source.column_of(call))
    if not call.args or (not is_one_a_line and end + width <= LINE_WIDTH):
        return None
    if breaks:
        return breaks[-1].with_changes(first_line=cst.TrailingWhitespace(), empty_lines=[])
    under_first = cst.SimpleWhitespace(" " * (source.column_of(call.args[0]) - margin))
    return cst.ParenthesizedWhitespace(indent=True, last_line=under_first)


def set_keyword(source: Source, call: cst.Call, name: str, value: str) -> Change:
    """A new one is laid out as the call's other arguments are."""
    expression = cst.parse_expression(value)

    def rewrite(node: cst.Call) -> cst.Call:
        args = list(node.args)
        if given := keyword_of(node, name):
            args[args.index(given)] = given.with_changes(value=expression)
            return node.with_changes(args=args)
        added = cst.Arg(expression, cst.Name(name), _TIGHT)
        if not args:
            return node.with_changes(args=[added])
        last = args.pop()
        if isinstance(last.value, cst.GeneratorExp) and not last.value.lpar:
            parenthesised = last.value.with_changes(lpar=[cst.LeftParen()], rpar=[cst.RightParen()])
            last = last.with_changes(value=parenthesised)
        comma = last.comma if isinstance(last.comma, cst.Comma) else None
        closing = comma.whitespace_after if comma else last.whitespace_after_arg
        gap = _line_break(source, call, node, len(f", {name}={value}"))
        if gap and isinstance(closing, cst.ParenthesizedWhitespace):
            # A comment at the end of the line is on the argument before.
            gap = gap.with_changes(first_line=closing.first_line)
            closing = closing.with_changes(first_line=cst.TrailingWhitespace())
        if comma:
            added = added.with_changes(comma=cst.Comma(whitespace_after=closing))
        else:
            added = added.with_changes(whitespace_after_arg=closing)
        last = last.with_changes(
            comma=cst.Comma(whitespace_after=gap or cst.SimpleWhitespace(" ")),
            whitespace_after_arg=cst.SimpleWhitespace(""),
        )
        return node.with_changes(args=[*args, last, added])

    return Change(source, call, rewrite)


def replace(source: Source, node: cst.CSTNode, code: str) -> Change:
    return Change(source, node, lambda _: cst.parse_expression(code))
