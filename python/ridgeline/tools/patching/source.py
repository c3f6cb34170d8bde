"""One of the user's files: how to find things in it, and how changes to it are put together."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise, takewhile
from pathlib import Path
from typing import Any, TypeVar

import libcst as cst
from libcst.metadata import MetadataWrapper, ParentNodeProvider, PositionProvider

Node = TypeVar("Node", bound=cst.CSTNode)
Block = cst.Module | cst.IndentedBlock
COMMENT_WIDTH = 80


def last_name(node: cst.CSTNode) -> str:
    """`Adam`, of `torch.optim.Adam`."""
    node = node.attr if isinstance(node, cst.Attribute) else node
    return node.value if isinstance(node, cst.Name) else ""


@dataclass(frozen=True)
class Change:
    """It names nodes of the file as it was, so any set of changes can be made together."""

    source: Source
    node: cst.CSTNode
    rewrite: Callable[[Any], cst.CSTNode] | None = None  # is given the node with its inner changes
    # The rest are of a statement.
    comment: str = ""  # above it
    insert: str = ""  # before it
    removes: bool = False
    context: str = ""  # of a `with` around it, and those after it as far as `last`
    last: cst.CSTNode | None = None
    needs: str = ""  # a module that must be imported

    @property
    def line(self) -> int:
        return self.source.lines_of(self.node).start


class Source:
    def __init__(self, path: Path, name: str) -> None:
        self.path, self.name, self.text = path, name, path.read_bytes()
        wrapper = MetadataWrapper(cst.parse_module(self.text), unsafe_skip_copy=True)
        self.module = wrapper.module
        self._positions = wrapper.resolve(PositionProvider)
        self._parents = wrapper.resolve(ParentNodeProvider)

    def code(self, node: cst.CSTNode) -> str:
        return self.module.code_for_node(node)

    def lines_of(self, node: cst.CSTNode) -> range:
        position = self._positions[node]
        return range(position.start.line, position.end.line + 1)

    def column_of(self, node: cst.CSTNode) -> int:
        return self._positions[node].start.column

    def parents(self, node: cst.CSTNode) -> Iterator[cst.CSTNode]:
        while node in self._parents:
            node = self._parents[node]
            yield node

    def find(self, kind: type[Node], within: cst.CSTNode | None = None) -> list[Node]:
        found = [node for node in self._parents if isinstance(node, kind)]
        found = [node for node in found if within is None or within in self.parents(node)]
        return sorted(found, key=lambda node: self.lines_of(node).start)

    def calls_of(self, name: str, within: cst.CSTNode | None = None) -> list[cst.Call]:
        return [call for call in self.find(cst.Call, within) if last_name(call.func) == name]

    def statement_of(self, node: cst.CSTNode) -> cst.CSTNode:
        """The innermost that has lines of its own."""
        chain = [node, *self.parents(node)]
        return next(part for part, outer in pairwise(chain) if isinstance(outer, Block))

    def statement_at(self, line: int) -> cst.CSTNode | None:
        spanning = [s for s in self.find(cst.BaseStatement) if line in self.lines_of(s)]  # type: ignore[type-abstract]
        return self.statement_of(spanning[-1]) if spanning else None

    def siblings(self, statement: cst.CSTNode) -> list[cst.CSTNode]:
        return list(self._parents[statement].body)  # type: ignore[attr-defined]

    def scope_of(self, node: cst.CSTNode) -> cst.CSTNode:
        kinds = cst.FunctionDef, cst.Lambda, cst.ClassDef, cst.Module
        return next(outer for outer in self.parents(node) if isinstance(outer, kinds))

    def loop_of(self, node: cst.CSTNode) -> cst.CSTNode | None:
        kinds = cst.For, cst.While, cst.FunctionDef
        outer = next((outer for outer in self.parents(node) if isinstance(outer, kinds)), None)
        return None if isinstance(outer, cst.FunctionDef) else outer

    def assignments(self, name: str, scope: cst.CSTNode) -> list[cst.Name]:
        """The places where a statement binds it."""
        binders = cst.AssignTarget, cst.AugAssign, cst.AnnAssign, cst.For

        def is_target(node: cst.Name) -> bool:
            chain = [node, *self.parents(node)]
            depth = next(
                i for i, n in enumerate(chain) if i and not isinstance(n, cst.Element | cst.Tuple)
            )
            return isinstance(chain[depth], binders) and chain[depth].target is chain[depth - 1]  # type: ignore[attr-defined]

        named = [node for node in self.find(cst.Name) if node.value == name]
        return [node for node in named if self.scope_of(node) is scope and is_target(node)]

    def with_changes(self, changes: Sequence[Change]) -> bytes:
        changes = [*changes]
        for needed in sorted({change.needs for change in changes} - {""}):
            changes += self._importing(needed)
        return self.module.visit(_Changer(self, changes)).bytes

    def _importing(self, module: str) -> list[Change]:
        for statement in self.find(cst.Import):
            bound = [
                self.code(alias.name).split(".")[0] for alias in statement.names if not alias.asname
            ]
            if module in bound and self.scope_of(statement) is self.module:
                return []
        body = self.module.body
        first = next(
            s
            for s in body
            if "__future__" not in self.code(s)
            and not (s is body[0] and self.module.get_docstring() is not None)
        )
        return [Change(self, first, insert=f"import {module}")]


class _Changer(cst.CSTTransformer):
    def __init__(self, source: Source, changes: Sequence[Change]) -> None:
        super().__init__()
        self._source, self._changes = source, changes

    def on_leave(self, original_node: Any, updated_node: Any) -> Any:
        for change in self._changes:
            if change.node is original_node and change.rewrite:
                updated_node = change.rewrite(updated_node)
        if isinstance(original_node, Block):
            return updated_node.with_changes(body=self._body(original_node.body, updated_node.body))
        return updated_node

    def _body(self, originals: Sequence[Any], updated: Sequence[Any]) -> list[Any]:
        places = {node: place for place, node in enumerate(originals)}
        here = [change for change in self._changes if change.node in places]
        slots = [[statement] for statement in updated]

        def span(change: Change) -> int:
            return places[change.last or change.node] - places[change.node]

        for change in sorted((c for c in here if c.context), key=span):
            first = places[change.node]
            chosen = slice(first, first + span(change) + 1)
            head, *rest = [statement for slot in slots[chosen] for statement in slot]
            block = cst.IndentedBlock([head.with_changes(leading_lines=[]), *rest])
            wrapper = cst.parse_statement(f"with {change.context}: pass")
            wrapped = wrapper.with_changes(body=block, leading_lines=head.leading_lines)
            slots[chosen] = [[self._commented(wrapped, change)], *([] for _ in range(span(change)))]
        for change in here:
            slot = slots[places[change.node]]
            if change.context or not slot:
                continue
            if change.insert:  # under the blank lines, and above the comments, of what follows
                lines = slot[-1].leading_lines if len(slot) == 1 else ()
                gap = list(takewhile(lambda line: not line.comment, lines))
                added = cst.parse_statement(change.insert).with_changes(leading_lines=gap)
                slot.insert(-1, self._commented(added, change))
            elif change.removes:
                slot.pop()
            else:
                slot[-1] = self._commented(slot[-1], change)
        return [statement for slot in slots for statement in slot]

    def _commented(self, statement: Any, change: Change) -> Any:
        lines = textwrap.wrap(change.comment, COMMENT_WIDTH)
        comments = [cst.EmptyLine(comment=cst.Comment(f"# {line}")) for line in lines]
        return statement.with_changes(leading_lines=[*statement.leading_lines, *comments])
