"""Edits to how the job's models and optimisers are set up."""

from __future__ import annotations

from itertools import pairwise

import libcst as cst
from libcst import matchers as m

from .edits import Edit, has_unpacking, keyword_of, replace, set_keyword
from .source import Change
from .survey import Site, Survey


def _sets_mode(statement: cst.CSTNode, name: str) -> bool:
    """As `model = model.train()` in each epoch, which leaves it the same model."""
    call = m.Call(m.Attribute(m.Name(name), m.Name("train") | m.Name("eval")))
    return m.matches(statement, m.SimpleStatementLine([m.Assign(value=call)]))


def _first_use(site: Site) -> cst.CSTNode | None:
    """The statement that begins to use the model, beside the last that assigns it.

    By then its weights are set or loaded, and whatever copies it has been made.
    """
    source = site.source
    running = source.statement_at(site.line)
    if running is None:
        return None
    variable = site.name.split(".")[0]
    targets = source.assignments(variable, source.scope_of(running))
    earlier = [
        name
        for name in targets
        if source.lines_of(name).start < site.line
        and not _sets_mode(source.statement_of(name), variable)
    ]
    if not earlier:
        return None
    around = set(source.parents(earlier[-1]))
    chain = [running, *source.parents(running)]
    inner = next(part for part, outer in pairwise(chain) if outer in around)
    return source.statement_of(inner) if inner not in around else None


def before_use(site: Site, code: str, comment: str = "", needs: str = "") -> list[Change]:
    statement = _first_use(site)
    return [Change(site.source, statement, None, comment, code, needs=needs)] if statement else []


def own_models(survey: Survey) -> list[Site]:
    """Trainer has arguments for these edits."""
    return [] if survey.sites("TrainingArguments") else survey.sites("model")


def channels_last(survey: Survey) -> Edit:
    edit = Edit(
        "channels-last",
        "Convolutions run in the layout that tensor cores read, with no transposes around them.",
        "The convolutions' outputs must be flattened with reshape, and not with view.",
    )
    for site in own_models(survey) if survey.gpu else ():
        facts = site.facts
        if (
            facts["has_convolutions"]
            and facts["has_only_2d_weights"]
            and not facts["is_distributed"]
        ):
            code = f"{site.name}.to(memory_format=torch.channels_last)"
            edit.changes += before_use(site, code, "" if edit.changes else edit.assumption, "torch")
    return edit


def fused_optimizer(survey: Survey) -> Edit:
    edit = Edit("fused-optimizer", "The optimiser updates all the weights in one kernel.")
    for site in survey.sites("optimizer"):
        if (call := site.call()) and site.facts["can_fuse"] and not has_unpacking(call):
            edit.changes.append(set_keyword(site.source, call, "fused", "True"))
    return edit


def fused_attention(survey: Survey) -> Edit:
    edit = Edit(
        "fused-attention",
        "Attention runs in one kernel, and never stores its scores.",
        "Fused attention cannot return its weights, as output_attentions asks.",
    )
    for source in survey.sources():
        for call in source.find(cst.Call):
            given = keyword_of(call, "attn_implementation")
            if given and (old := source.code(given.value))[1:-1] == "eager":
                edit.changes.append(replace(source, given.value, old.replace("eager", "sdpa")))
                edit.comment_on(source, call)
    return edit
