"""Every kind of edit, in the order in which they are tried."""

from __future__ import annotations

from . import compiling, frameworks, loaders, loops, masks, models, settings, switches
from .edits import Edit
from .survey import Survey

# A slow loader hides every other gain, and compiling is the slowest to try.
KINDS = (
    loaders.more_workers,
    switches.debugging,
    switches.emptied_cache,
    masks.masked_copies,
    settings.no_validation,
    settings.attention_backend,
    frameworks.no_checkpointing,
    models.fused_attention,
    loops.no_gradient_sync,
    loops.no_grad,
    settings.tf32,
    loops.autocast,
    models.channels_last,
    models.fused_optimizer,
    loops.running_totals,
    compiling.with_graphs,
    compiling.without_graphs,
    settings.cudnn_search,
)


def propose(survey: Survey) -> list[Edit]:
    edits = [kind(survey) for kind in KINDS]
    for edit in edits:
        frameworks.add_to(edit, survey)
    return [edit for edit in edits if edit.changes or edit.flags]
