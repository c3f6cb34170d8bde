"""Edits that take out what was left in from debugging."""

from __future__ import annotations

from collections.abc import Iterator

import libcst as cst
from libcst import matchers as m

from .edits import Edit, keyword_of, replace
from .source import Change, Source
from .survey import Survey


def _removals(source: Source, nodes: list[cst.CSTNode]) -> Iterator[Change]:
    """Of those that are a whole statement, and not the only one that an `if` turns on."""
    for node in nodes:
        statement = source.statement_of(node)
        parts = statement.body if isinstance(statement, cst.SimpleStatementLine) else []
        is_whole = len(parts) == 1 and node in (parts[0], getattr(parts[0], "value", None))
        if is_whole and len(source.siblings(statement)) > 1:
            yield Change(source, statement, removes=True)


def debugging(survey: Survey) -> Edit:
    edit = Edit("no-debugging", "A switch for debugging made every op wait, or note its stack.")
    blocks = m.Assign(
        [
            m.AssignTarget(
                m.Subscript(
                    slice=[
                        m.SubscriptElement(
                            m.Index(m.SimpleString(m.MatchRegex(".CUDA_LAUNCH_BLOCKING.")))
                        )
                    ]
                )
            )
        ]
    )
    for source in survey.sources():
        found: list[cst.CSTNode] = [a for a in source.find(cst.Assign) if m.matches(a, blocks)]
        for call in source.calls_of("set_detect_anomaly"):
            if call.args and source.code(call.args[0].value) == "True":
                if isinstance(next(source.parents(call)), cst.WithItem):
                    edit.changes.append(replace(source, call.args[0].value, "False"))
                found.append(call)
        edit.changes += _removals(source, found)
        for call in source.calls_of("detect_anomaly"):
            code = source.code(call.func).replace("detect_anomaly", "set_detect_anomaly(False)")
            if isinstance(call.func, cst.Attribute):
                edit.changes.append(replace(source, call, code))
        for call in source.calls_of("Trainer"):
            given = keyword_of(call, "detect_anomaly")
            if given and source.code(given.value) == "True":
                edit.changes.append(replace(source, given.value, "False"))
    return edit


def emptied_cache(survey: Survey) -> Edit:
    edit = Edit("memory-pool", "The allocator keeps its memory, and need not ask CUDA for it anew.")
    for source in survey.sources():
        steps = [site for site in survey.sites("call", "backward") if site.source is source]
        in_steps: list[cst.CSTNode] = [
            call
            for call in source.calls_of("empty_cache")
            if (loop := source.loop_of(call)) and any(site.is_in(loop) for site in steps)
        ]
        edit.changes += _removals(source, in_steps)
    return edit
