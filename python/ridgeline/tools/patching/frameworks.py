"""Edits to the arguments of Trainer, Lightning and Accelerate, which own their jobs' loops."""

from __future__ import annotations

import libcst as cst
from libcst import matchers as m

from .datasets import is_touched, stays_the_same
from .edits import Edit, has_unpacking, keyword_of, set_keyword
from .loaders import workers_for
from .survey import Site, Survey


def _can_set(call: cst.Call, name: str) -> bool:
    """Not where the script works the value out, or may give it in a dict."""
    given = keyword_of(call, name)
    constant = m.Integer() | m.SimpleString() | m.Name("True") | m.Name("False")
    return m.matches(given.value, constant) if given else not has_unpacking(call)


def _set(edit: Edit, site: Site, **values: object) -> None:
    """In the call that makes them or, where a parser does, as flags."""
    call = site.call()
    for name, value in values.items():
        if call is None and site.facts["kind"] == "TrainingArguments":
            edit.flags += [f"--{name}", str(value)]
        elif call and _can_set(call, name):
            code = f'"{value}"' if isinstance(value, str) else str(value)
            edit.changes.append(set_keyword(site.source, call, name, code))
            if edit.assumption:
                edit.comment_on(site.source, call)


def _is_given(site: Site, *names: str) -> bool:
    call = site.call()
    return call is not None and any(keyword_of(call, name) for name in names)


def no_checkpointing(survey: Survey) -> Edit:
    edit = Edit(
        "no-checkpointing",
        "The activations fit, so the backward pass need not compute them again.",
        "Without gradient checkpointing, the longest batch must fit in the GPU's memory.",
    )
    for site in survey.sites("TrainingArguments"):
        if site.facts["gradient_checkpointing"]:
            _set(edit, site, gradient_checkpointing=False)
    return edit


def _more_workers(edit: Edit, survey: Survey, site: Site) -> None:
    used = [loader for loader in survey.sites("loader") if loader.facts.get("is_used")]
    if site.facts["dataloader_num_workers"] or not any(is_touched(survey, one) for one in used):
        _set(edit, site, dataloader_num_workers=workers_for(survey))
        if used and all(stays_the_same(survey, one) for one in used):
            _set(edit, site, dataloader_persistent_workers=True)


def add_to(edit: Edit, survey: Survey) -> None:
    """Says an edit in the terms of the job's framework."""
    for site in survey.sites("TrainingArguments"):
        facts = site.facts
        if edit.id == "workers" and facts["dataloader_num_workers"] < workers_for(survey):
            _more_workers(edit, survey, site)
        elif edit.id == "fused-optimizer" and facts["optim"] == "adamw_torch":
            _set(edit, site, optim="adamw_torch_fused")
        elif edit.id == "tf32" and survey.has_tf32 and not _is_given(site, "tf32"):
            _set(edit, site, tf32=True)
        elif edit.id == "amp" and survey.has_tf32 and not (facts["bf16"] or facts["fp16"]):
            _set(edit, site, bf16=True)
        elif edit.id == "compile" and not facts["torch_compile"]:
            _set(edit, site, torch_compile=True)
    if edit.id != "amp" or not survey.has_bf16 or survey.sites("TrainingArguments"):
        return
    for site in survey.sites("Trainer"):
        if not _is_given(site, "precision", "plugins"):
            _set(edit, site, precision="bf16-mixed")
    for site in survey.sites("Accelerator"):
        if not _is_given(site, "mixed_precision"):
            _set(edit, site, mixed_precision="bf16")
