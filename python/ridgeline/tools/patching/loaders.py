"""Edits to the job's data loaders."""

from __future__ import annotations

import libcst as cst

from .datasets import is_touched, stays_the_same
from .edits import Edit, has_unpacking, keyword_of, replace, set_keyword
from .source import Change, Source, last_name
from .survey import Site, Survey

MAX_WORKERS = 16
FEW_WORKERS = 4
BATCHES_PER_WORKER = 8  # in an epoch; with fewer, its start and its caches cost more than it saves
KEEPS_DATASET = (
    "Each worker keeps a copy of the dataset, so the dataset must not change once loading has "
    "begun, and must draw its random numbers from the global generators."
)


def workers_for(survey: Survey, batches: int = 0) -> int:
    """`batches` are those of an epoch, where that is known."""
    useful = max(FEW_WORKERS, batches // BATCHES_PER_WORKER) if batches else MAX_WORKERS
    return max(2, min(MAX_WORKERS, survey.cores - 2, useful))


def _text_of(node: cst.CSTNode) -> object:
    return node.evaluated_value if isinstance(node, cst.SimpleString) else None


def _options_named(survey: Survey, name: str) -> list[tuple[Source, cst.Arg]]:
    """The defaults of the command-line options that give an attribute of this name."""
    return [
        (source, default)
        for source in survey.sources()
        for call in source.calls_of("add_argument")
        if any(str(_text_of(arg.value)).lstrip("-").replace("-", "_") == name for arg in call.args)
        and (default := keyword_of(call, "default"))
    ]


def _raise_count(
    survey: Survey, site: Site, call: cst.Call, workers: int
) -> tuple[list[Change], str]:
    """The changes, and an expression that says whether there are workers."""
    source, count = site.source, str(workers)
    given = keyword_of(call, "num_workers")
    if given is None and has_unpacking(call):
        entries = source.find(cst.DictElement, source.scope_of(call))
        values = [entry.value for entry in entries if _text_of(entry.key) == "num_workers"]
        is_literal = len(values) == 1 and isinstance(values[0], cst.Integer)
        return [replace(source, values[0], count)] if is_literal else [], ""
    if given is None or isinstance(given.value, cst.Integer):
        return [set_keyword(source, call, "num_workers", count)], "True"
    value = given.value
    if isinstance(value, cst.Call) and last_name(value.func) == "int":
        value = value.args[0].value
    # The count stays where the script keeps it.
    places: list[tuple[Source, cst.CSTNode]] = []
    if isinstance(value, cst.Attribute):
        places = [(file, option.value) for file, option in _options_named(survey, value.attr.value)]
    elif isinstance(value, cst.Name):
        for assign in source.find(cst.Assign):
            if source.code(assign.targets[0].target) == value.value:
                places.append((source, assign.value))
    if len(places) != 1 or not isinstance(places[0][1], cst.Integer):
        return [], ""
    return [replace(*places[0], count)], f"{source.code(given.value)} > 0"


def _would_miss_changes(survey: Survey, site: Site) -> bool:
    """With no workers the next batch shows a change. A first one also turns on any
    `persistent_workers=count > 0` of the job's own."""
    if site.facts["workers"]:
        return False
    if any(b"persistent_workers" in file.read_bytes() for file in survey.files):
        return not stays_the_same(survey, site)
    return is_touched(survey, site)


def more_workers(survey: Survey) -> Edit:
    edit = Edit(
        "workers",
        f"More workers make the batches beside the step. Their count suits {survey.cores} cores.",
        KEEPS_DATASET,
    )
    counts = [(workers_for(survey, s.facts.get("batches", 0)), s) for s in survey.sites("loader")]
    # Where loaders share their count, the last change stands.
    for workers, site in sorted(counts, key=lambda count: count[0]):
        call, facts = site.call(), site.facts
        if not call or not facts.get("is_used") or facts["is_iterable"]:
            continue
        if facts["workers"] >= workers or _would_miss_changes(survey, site):
            continue
        changes, has_workers = _raise_count(survey, site, call, workers)
        if not changes:
            continue
        edit.changes += changes
        edit.comment_on(site.source, call)
        if has_unpacking(call):
            continue
        if not keyword_of(call, "persistent_workers") and stays_the_same(survey, site):
            edit.changes.append(set_keyword(site.source, call, "persistent_workers", has_workers))
        if survey.gpu and not keyword_of(call, "pin_memory"):
            edit.changes.append(set_keyword(site.source, call, "pin_memory", "True"))
    return edit
