"""The files that a process leaves for the command (see src/capture/record/spool.h)."""

from __future__ import annotations

import contextlib
import json
import os
import threading
from typing import Any


def own_stem() -> str:
    return os.path.join(os.environ["RIDGELINE_SPOOL"], str(os.getpid()))


def note_progress() -> None:
    """`run --stop` ends a job whose steps it does not hear of."""
    with contextlib.suppress(OSError):
        os.utime(os.path.join(os.environ["RIDGELINE_SPOOL"], "stepped"))


def save(suffix: str, content: dict[str, Any] | list[Any], stem: str = "") -> None:
    """Whole or not at all, since the command reads while the job runs."""
    stem = stem or own_stem()
    draft = f"{stem}.{threading.get_native_id()}.part"
    with open(draft, "w") as file:
        file.write(json.dumps(content, separators=(",", ":")))
    os.replace(draft, f"{stem}.{suffix}")
