"""Checks that each folder of src/ includes only what docs/architecture.md allows it."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SOURCE = ROOT / "src"


def allowed_folders() -> dict[str, set[str]]:
    """A folder may include those in its row, and what they may. They all stand above it."""
    allowed: dict[str, set[str]] = {}
    page = (ROOT / "docs/architecture.md").read_text()
    for folder, listed in re.findall(r"^\| `src/(\w+)` \|.*\|(.*)\|$", page, re.M):
        allowed[folder] = {folder}.union(*(allowed[name] for name in re.findall(r"\w+", listed)))
    return allowed


def faults() -> Iterator[str]:
    allowed = allowed_folders()
    fix_ids = re.findall(r"^FIX\((\w+)\)", (SOURCE / "fixes/fixes.def").read_text(), re.M)
    any_id = "|".join(fix_ids).replace("_", "-")
    for path in sorted(SOURCE.glob("*/**/*.*")):
        folder, name, text = (
            path.relative_to(SOURCE).parts[0],
            path.relative_to(ROOT),
            path.read_text(),
        )
        for included in re.findall(r'^#include "(\w+)/', text, re.M):
            if (SOURCE / included).is_dir() and included not in allowed.get(folder, ()):
                yield f"{name}: {folder} may not include {included}"
        for matched in re.findall(rf'\bid [!=]==? "({any_id})"', text):
            yield f"{name}: give Fix a field, rather than test for the id {matched}"


if __name__ == "__main__":
    sys.exit("\n".join(faults()) or None)
