"""The files that a process leaves for the command (see src/record/spool.h)."""

from __future__ import annotations

import json
import os
from typing import Any


def own_stem() -> str:
    return os.path.join(os.environ["RIDGELINE_SPOOL"], str(os.getpid()))


def save(suffix: str, content: dict[str, Any] | list[Any], stem: str = "") -> None:
    """Whole or not at all, since the command reads while the job runs."""
    stem = stem or own_stem()
    with open(f"{stem}.part", "w") as file:
        json.dump(content, file)
    os.replace(f"{stem}.part", f"{stem}.{suffix}")
