"""Remembers which fixes paid, so that a job's next run begins with them.

It is a cache: a file that is lost, damaged or of another version only has the fixes timed anew. It
is named by a hash, and holds nothing of the command, which may have secrets in it.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import platform
import sys
from collections.abc import Mapping
from pathlib import Path

import torch

from .phase import Phase

VERSION = 1

Verdicts = dict[str, dict[str, bool]]  # by phase and fix: whether it paid


def _path() -> Path | None:
    """None where the command does not tell one job from another, as in a notebook."""
    script = getattr(sys.modules.get("__main__"), "__file__", None)
    if script is None or "ipykernel" in sys.modules:
        return None
    given = [os.environ.get(name) for name in ("WORLD_SIZE", "RIDGELINE_APPLY")]
    job = VERSION, os.path.abspath(script), sys.argv[1:], torch.__version__, platform.node(), given
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    name = hashlib.sha256(repr(job).encode(errors="replace")).hexdigest()[:32]
    return Path(caches, "ridgeline", "auto", f"{name}.json").absolute()


class Memory:
    def __init__(self) -> None:
        self._path = _path()
        self._verdicts: Verdicts = {}
        with contextlib.suppress(OSError, ValueError, AttributeError):
            stored = json.loads(self._path.read_text()) if self._path else {}
            self._verdicts = {
                name: {fix: paid is True for fix, paid in verdicts.items()}
                for name, verdicts in stored.items()
            }

    def verdicts(self, phase: str) -> dict[str, bool]:
        return dict(self._verdicts.get(phase, {}))

    def save(self, phases: Mapping[str, Phase]) -> None:
        verdicts = {
            name: {**self.verdicts(name), **phase.verdicts} for name, phase in phases.items()
        }
        if self._path is None or verdicts == self._verdicts or not any(verdicts.values()):
            return
        self._verdicts = verdicts
        with contextlib.suppress(OSError):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            draft = self._path.with_suffix(f".{os.getpid()}.part")
            draft.write_text(json.dumps(verdicts))
            draft.replace(self._path)
