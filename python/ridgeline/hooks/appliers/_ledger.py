"""What became of each fix that was asked for."""

from __future__ import annotations

import os
from collections import defaultdict

from ..core.messages import warn
from ..core.spool import save

asked: list[str] = []
_lines: dict[str, str] = {}
_models: dict[str, set[int]] = defaultdict(set)  # that each fix is applied to
_reasons: dict[str, str] = {}
_failures: dict[str, str] = {}


def applied(fix: str, lines: str, model: object = None) -> None:
    """`lines` do the same in the script itself."""
    _models[fix].add(id(model))
    _failures.pop(fix, None)
    if fix not in _lines:
        _lines[fix] = lines
        _publish()


def is_applied(fix: str) -> bool:
    return fix in _lines


def declined(fix: str, reason: str) -> None:
    """The reason stands unless the fix comes to be applied."""
    _reasons.setdefault(fix, reason)
    _publish()


def stood_down(fix: str, reason: str) -> None:
    """For some of the job's calls, which then run as they did."""
    if _reasons.get(fix) != reason:
        _reasons[fix] = reason
        warn(f"some calls go without {fix}: {reason}.")
        _publish()


def first_line(error: Exception) -> str:
    """With the next one, if it only introduces that."""
    return (str(error).strip() or repr(error)).replace(":\n", ": ", 1).splitlines()[0][:200]


def failed(fix: str, error: Exception, model: object) -> None:
    if _reasons.get(fix) != first_line(error):
        warn(f"going on without {fix} for {type(model).__name__}: {first_line(error)}")
    _reasons[fix] = _failures[fix] = first_line(error)
    _models[fix].discard(id(model))
    if not _models[fix]:
        _lines.pop(fix, None)
    _publish()


def _unapplied() -> dict[str, str]:
    return {
        fix: _reasons.get(fix, "the job has no use for it") for fix in asked if fix not in _lines
    }


def _publish() -> None:
    """At once, so that a trial that crashes still tells which fixes could have caused it."""
    if os.environ.get("RIDGELINE_TRIAL"):
        save("ledger", {"applied": _lines, "declined": _unapplied(), "failed": _failures})


def announce() -> None:
    if _lines:
        warn(f"applied {', '.join(_lines)}.")
    for fix, reason in _unapplied().items():
        warn(f"{fix} was not applied: {reason}.")
