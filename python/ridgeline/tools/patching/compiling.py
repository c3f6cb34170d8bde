"""Edits that compile the job's models."""

from __future__ import annotations

from collections import Counter

import libcst as cst

from .edits import Edit, has_unpacking, set_keyword
from .models import before_use, own_models
from .source import Change
from .survey import Site, Survey

MAX_GRAPHED_SHAPES = 8  # each is captured anew, and its graph is kept
_GRAPHS = '"reduce-overhead"'


def _decorating(survey: Survey, model: Site, decorator: str, comment: str) -> list[Change]:
    """Of the method that runs this model as a part of its own module, as a policy's does.

    One that is set on the instance would go on using the original's weights in a copy.
    """
    file, line = model.facts.get("method", ("", 0))
    source = next((source for source in survey.sources() if str(source.path) == file), None)
    if source is None or (statement := source.statement_at(line)) is None:
        return []
    method = source.scope_of(statement)
    trains = any(site.source is source and site.is_in(method) for site in survey.sites("backward"))
    if trains or not isinstance(method, cst.FunctionDef) or method.decorators:
        return []
    decorators = [cst.Decorator(cst.parse_expression(decorator))]

    def decorate(node: cst.FunctionDef) -> cst.FunctionDef:
        return node.with_changes(decorators=decorators)

    return [Change(source, method, decorate, comment, needs="torch")]


def _compile(survey: Survey, edit: Edit, arguments: str) -> None:
    decorator = f"torch.compile({arguments})" if arguments else "torch.compile"
    for site in own_models(survey):
        if site.facts["is_compiled"] or site.facts["is_replicated"]:
            continue
        comment = "" if edit.changes else edit.assumption
        edit.changes += _decorating(survey, site, decorator, comment) or before_use(
            site, f"{site.name}.compile({arguments})", comment
        )


def _step_marks(survey: Survey) -> list[Change]:
    """PyTorch takes any backward pass for a step's end, and frees what a later one still needs."""
    loops = Counter(
        (site.source, site.source.loop_of(statement))
        for site in survey.sites("backward")
        if (statement := site.source.statement_at(site.line))
    )
    mark = "torch.compiler.cudagraph_mark_step_begin()"
    comment = "From here on, every loop that calls a compiled model needs this mark."
    return [
        Change(source, loop.body.body[0], None, comment, mark, needs="torch")
        for (source, loop), passes in loops.items()
        if passes > 1 and isinstance(loop, cst.For | cst.While)
    ]


def with_graphs(survey: Survey) -> Edit:
    edit = Edit(
        "compile-graphs",
        "The model is compiled in place, so its checkpoints keep their keys, and CUDA graphs "
        "launch its kernels.",
        "CUDA graphs reuse the outputs' memory: clone any that must outlive a step.",
    )
    if not survey.gpu or any(s.facts["shapes"] > MAX_GRAPHED_SHAPES for s in survey.sites("model")):
        return edit
    for source in survey.sources():
        for call in source.calls_of("compile"):
            is_plain = len(call.args) == 1 and not has_unpacking(call)
            if is_plain and source.code(call.func) == "torch.compile":
                edit.changes.append(set_keyword(source, call, "mode", _GRAPHS))
                edit.comment_on(source, call)
                edit.reason = "CUDA graphs launch the compiled model's kernels."
    if not edit.changes:
        _compile(survey, edit, f"mode={_GRAPHS}")
    if edit.changes:
        edit.changes += _step_marks(survey)
    return edit


def without_graphs(survey: Survey) -> Edit:
    edit = Edit(
        "compile",
        "The model is compiled in place, which fuses its kernels and keeps its checkpoints' keys.",
        instead_of="compile-graphs",
    )
    _compile(survey, edit, "")
    return edit
