"""Notes what a job computes in each step, for `ridgeline verify` to compare two versions of it.

Nothing here knows of an edit. Each note is made so that a rewrite which computes the same leaves it
alone: it does not depend on names, on the order of parameters, on layouts, or on how rows are split
into batches. src/search/verify/check_notes.h describes the files.
"""

from __future__ import annotations

import atexit
import json
import os
from pathlib import Path

from ..core.models import ModelCalls
from . import chance, coverage
from .notebook import Limits, Notebook
from .survey import Survey
from .watcher import Nudge, Watcher


def attach_to_process() -> None:
    request = json.loads(os.environ["RIDGELINE_CHECK"])
    survey = Survey() if request["surveys"] else None
    book = Notebook(Limits(**request["limits"]), survey.save if survey else lambda: None)
    watcher = Watcher(book, Nudge(**request["nudge"]))
    chance.pin(watcher.note_dropout)
    ModelCalls([watcher.wrap, survey.wrap] if survey else [watcher.wrap])
    if request["base_folder"]:
        coverage.follow(request["root"], Path(request["base_folder"]))
    atexit.register(watcher.at_exit)
