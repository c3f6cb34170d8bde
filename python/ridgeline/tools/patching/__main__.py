"""usage: patching SURVEY FOLDER [ID...]

Leaves FOLDER/edits.json, on every edit that the job has a place for. Those that are named are made:
their files go to FOLDER/files, and their diff to FOLDER/diff.
"""

from __future__ import annotations

import json
import sys
from pathlib import Path

from .diffs import unified_diff
from .edits import Edit
from .kinds import propose
from .survey import Survey


def describe(edit: Edit) -> dict[str, object]:
    places = sorted({(change.source.name, change.line) for change in edit.changes})
    return {
        "id": edit.id,
        "reason": edit.reason,
        "assumption": edit.assumption,
        "changes_precision": edit.changes_precision,
        "instead_of": edit.instead_of,
        "flags": edit.flags,
        "places": [{"file": file, "line": line} for file, line in places],
    }


def main(survey_file: str, folder: Path, ids: list[str]) -> None:
    survey = Survey(json.loads(Path(survey_file).read_text()))
    edits = propose(survey)
    changes = [change for edit in edits if edit.id in ids for change in edit.changes]
    diff = b""
    (folder / "files").mkdir()
    for source in sorted({change.source for change in changes}, key=lambda source: source.name):
        text = source.with_changes([change for change in changes if change.source is source])
        path = folder / "files" / source.name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text)
        path.chmod(source.path.stat().st_mode)
        diff += unified_diff(source.name, source.text, text)
    (folder / "diff").write_bytes(diff)
    facts = {"root": str(survey.root), "gpu": survey.gpu, "versions": survey.versions}
    (folder / "edits.json").write_text(json.dumps({**facts, "edits": list(map(describe, edits))}))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), sys.argv[3:])
