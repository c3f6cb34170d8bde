"""Edits to the statements of the job's loops."""

from __future__ import annotations

from collections.abc import Iterator

import libcst as cst
from libcst import matchers as m

from .edits import Edit, replace
from .source import Change, Source, last_name
from .survey import Survey

_PLAIN = m.SimpleStatementLine(body=[m.Assign() | m.AugAssign() | m.AnnAssign() | m.Expr()])


def _passes(survey: Survey) -> Iterator[tuple[Source, list[cst.CSTNode]]]:
    """The statements from each forward pass to its backward one, where they stand side by side."""
    for site in survey.sites("backward"):
        source = site.source
        backward = source.statement_at(site.line)
        if backward is None or not m.matches(backward, _PLAIN):
            continue
        siblings = source.siblings(backward)
        run: list[cst.CSTNode] = []
        for statement in siblings[: siblings.index(backward)]:
            holds = {
                kind
                for kind in ("forward", "backward")
                for other in survey.sites(kind)
                if other.source is source and other.is_in(statement)
            }
            if "backward" in holds:
                run = []
            elif run or holds:
                run.append(statement)
        if run:
            yield source, [*run, backward]


def _names_in(source: Source, node: cst.CSTNode) -> set[str]:
    return {
        name.value for name in [node, *source.find(cst.Name, node)] if isinstance(name, cst.Name)
    }


def _assigns(source: Source, statement: cst.CSTNode, names: set[str]) -> bool:
    scope = source.scope_of(statement)
    targets = (target for name in names for target in source.assignments(name, scope))
    return any(statement in source.parents(target) for target in targets)


def _rules_out_autocast(survey: Survey) -> bool:
    """It has one already, or a loss that refuses to run under one."""
    names = "autocast", "BCELoss", "binary_cross_entropy"
    return any(source.calls_of(name) for source in survey.sources() for name in names)


def autocast(survey: Survey) -> Edit:
    edit = Edit(
        "amp",
        "The forward pass and the loss run in bf16 where that is safe. The weights stay in fp32.",
        changes_precision=True,
    )
    if not survey.has_bf16 or _rules_out_autocast(survey) or survey.sites("Accelerator", "Trainer"):
        return edit
    context = f'torch.autocast("{survey.device}", dtype=torch.bfloat16)'
    for source, (*forward, backward) in _passes(survey):
        losses = _names_in(source, backward)
        ends = [statement for statement in forward if _assigns(source, statement, losses)]
        last = ends[-1] if ends else forward[-1]
        edit.changes.append(Change(source, forward[0], context=context, last=last, needs="torch"))
    if not survey.sites("backward"):
        edit.changes = _around_calls(survey, context, only_with_graph=False)
    return edit


def _around_calls(survey: Survey, context: str, *, only_with_graph: bool) -> list[Change]:
    changes = {}
    for site in survey.sites("call"):
        statement = site.source.statement_at(site.line)
        is_wanted = site.facts["is_evaluation"] and (
            site.facts["keeps_graph"] or not only_with_graph
        )
        # A statement that holds more, such as `trainer.fit()`, is no call of the model.
        holds_more = any(
            other.source is site.source and other.line == site.line
            for other in survey.sites("backward", "forward")
        )
        if statement and is_wanted and not holds_more and m.matches(statement, _PLAIN):
            changes[statement] = Change(site.source, statement, context=context, needs="torch")
    return list(changes.values())


def no_grad(survey: Survey) -> Edit:
    reason = "An evaluation keeps no activations for a backward pass that never comes."
    changes = _around_calls(survey, "torch.no_grad()", only_with_graph=True)
    return Edit("no-grad", reason, changes=changes)


def no_gradient_sync(survey: Survey) -> Edit:
    edit = Edit(
        "no-gradient-sync",
        "The ranks add up their gradients once for each update, and not after every backward pass.",
        "This condition must stay the same as that of the optimiser's step.",
    )
    models = [site.name for site in survey.sites("model") if site.facts["is_distributed"]]
    for source, statements in _passes(survey) if len(models) == 1 else ():
        siblings = source.siblings(statements[0])
        rest = siblings[siblings.index(statements[0]) :]
        updates = [s for s in rest if isinstance(s, cst.If) and source.calls_of("step", s.body)]
        steps = [call for statement in rest for call in source.calls_of("step", statement)]
        if not updates or b"no_sync" in source.text or updates[0] not in source.parents(steps[0]):
            continue
        test = updates[0].test
        used = {name for statement in statements for name in _names_in(source, statement)}
        is_pure = all(last_name(call.func) == "len" for call in m.findall(test, m.Call()))  # type: ignore[attr-defined]
        names = _names_in(source, test)
        is_known = not any(_assigns(source, s, names) for s in rest[: rest.index(updates[0])])
        if is_pure and is_known and models[0] in used:
            context = f"contextlib.nullcontext() if {source.code(test)} else {models[0]}.no_sync()"
            edit.changes.append(
                Change(
                    source,
                    statements[0],
                    None,
                    edit.assumption,
                    context=context,
                    last=statements[-1],
                    needs="contextlib",
                )
            )
    return edit


def _reads_of(source: Source, total: cst.Name, loop: cst.CSTNode) -> list[cst.Name] | None:
    """None unless it is a plain local that the loop does not read in every turn."""
    scope = source.scope_of(total)
    targets = source.assignments(total.value, scope)
    reads = []
    for name in source.find(cst.Name, None if scope is source.module else scope):
        outer = next(source.parents(name))
        is_label = getattr(outer, "attr", None) is name or getattr(outer, "keyword", None) is name
        if name.value != total.value or name in targets or is_label:
            continue
        around = list(source.parents(name))
        inside = around[: around.index(loop)] if loop in around else None
        is_sometimes = inside is None or any(
            isinstance(part, cst.If) and part.body in inside for part in inside
        )
        is_declared = isinstance(outer, cst.NameItem | cst.Param | cst.AsName | cst.Del)
        if source.scope_of(name) is not scope or is_declared or not is_sometimes:
            return None
        reads.append(name)
    return reads


def running_totals(survey: Survey) -> Edit:
    edit = Edit(
        "no-sync",
        "A running total stays on the GPU until it is read, so the host need not wait for it.",
    )
    item = m.SaveMatchedNode(m.Call(m.Attribute(attr=m.Name("item")), []), "item")
    weighted = m.BinaryOperation(item, m.Multiply() | m.Divide())
    for site in survey.sites("item"):
        source, is_float = site.source, site.facts["is_float"]
        adds_item = m.AugAssign(m.Name(), m.AddAssign(), item | weighted if is_float else item)
        for add in source.find(cst.AugAssign):
            loop, found = source.loop_of(add), m.extract(add, adds_item)
            if not (loop and found and site.is_in(add)) or site.facts["has_dims"]:
                continue
            total = cst.ensure_type(add.target, cst.Name)
            reads = _reads_of(source, total, loop)
            updates = source.find(cst.AugAssign, source.scope_of(add))
            if reads is None or sum(other.target.deep_equals(total) for other in updates) > 1:
                continue
            call = cst.ensure_type(found["item"], cst.Call)
            tensor = source.code(cst.ensure_type(call.func, cst.Attribute).value)
            # In double precision, as Python added them.
            edit.changes.append(replace(source, call, tensor + ".detach().double()" * is_float))
            read = f"{'float' if is_float else 'int'}({total.value})"
            edit.changes += [replace(source, name, read) for name in reads]
    return edit
