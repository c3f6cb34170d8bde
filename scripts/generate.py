"""Makes the Python result types, and the manual's tables, from the lists in the C++ source.

usage: generate.py DESCRIBE [--check]
"""

from __future__ import annotations

import json
import keyword
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
Fields = list[dict[str, str]]
# With the command that gives each.
RESULTS = {
    "Report": "report",
    "WhatIf": "whatif",
    "Diff": "diff",
    "ServingPlan": "plan serve",
    "TrainingPlan": "plan train",
    "Tuning": "tune",
    "Verification": "verify",
    "Attachment": "attach",
}

HEADER = """\
\"\"\"Typed results, under the names of the command's JSON, which docs/reference.md describes.

scripts/update makes this file from the lists in src/report/results.
\"\"\"

from __future__ import annotations

from dataclasses import dataclass

from ._result import Result as Result

Range = tuple[float, float]
"""


def python_types(types: dict[str, Fields]) -> str:
    lines = [HEADER.rstrip()]
    for name, fields in types.items():
        options, base = (", repr=False", "(Result)") if name in RESULTS else ("", "")
        lines.append(f"\n\n@dataclass(frozen=True{options})\nclass {name}{base}:")
        for field in fields:
            spelt = field["name"] + "_" * keyword.iskeyword(field["name"])
            lines.append(f"    {spelt}: {field['type']}")
    return "\n".join(lines) + "\n"


def reference(types: dict[str, Fields]) -> str:
    def shown(field: dict[str, str]) -> str:
        inner = [name for name in re.findall(r"\w+", field["type"]) if name in types]
        suffix = "[]" * field["type"].startswith("list")
        return f"`{field['name']}{suffix}`" + "".join(f" ({name})" for name in inner)

    lines = []
    for name, command in RESULTS.items():
        lines += [f"### {command}", "", "| Field | Meaning |", "|---|---|"]
        lines += [f"| {shown(field)} | {field['meaning']} |" for field in types[name]] + [""]
    lines += ["### Their parts", "", "| Type | Fields |", "|---|---|"]
    for name in sorted(set(types) - set(RESULTS)):
        fields = (shown(f) + (f["meaning"] and f": {f['meaning']}") for f in types[name])
        lines.append(f"| {name} | {'<br>'.join(fields)} |")
    return "\n".join(lines)


def fixes_table(fixes: list[dict[str, Any]]) -> str:
    lines = [
        "| Fix | What the prediction does | What it charges | With `--apply` |",
        "|---" * 4 + "|",
    ]
    for fix in fixes:
        name = f"`{fix['id']}`" + (fix["amount"] and f", `={fix['amount']}`")
        cells = name, fix["predicts"], fix["charges"], "yes" * fix["has_applier"]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def with_table(page: str, name: str, table: str) -> str:
    before, start, rest = page.partition(f"<!-- scripts/update writes this: {name} -->")
    return f"{before}{start}\n{table}\n{rest[rest.index('<!-- end -->') :]}"


def main() -> int:
    described = json.loads(subprocess.check_output(sys.argv[1]))
    page = (ROOT / "docs/reference.md").read_text()
    page = with_table(page, "fields", reference(described["types"]))
    page = with_table(page, "fixes", fixes_table(described["fixes"]))
    files = {
        "python/ridgeline/results.py": python_types(described["types"]),
        "docs/reference.md": page,
    }
    stale = [name for name, text in files.items() if (ROOT / name).read_text() != text]
    if "--check" in sys.argv and stale:
        sys.exit(f"Out of date: {', '.join(stale)}. Run scripts/update.")
    for name in stale:
        (ROOT / name).write_text(files[name])
    return 0


if __name__ == "__main__":
    sys.exit(main())
