"""What became of each fix that was asked for."""

from __future__ import annotations

import os
from collections import defaultdict

from ..core.messages import warn
from ..core.spool import save
from . import _progress

asked: list[str] = []
_lines: dict[str, str] = {}
_subjects: dict[str, set[int]] = defaultdict(set)  # the models or loaders that each is applied to
_reasons: dict[str, str] = {}
_failures: dict[str, str] = {}
_said: set[tuple[str, str]] = set()
_has_announced = False


def applied(fix: str, lines: str, subject: object = None) -> None:
    """`lines` do the same in the script itself."""
    _subjects[fix].add(id(subject))
    if fix not in _lines:
        _failures.pop(fix, None)
        _lines[fix] = lines
        _publish()


def is_applied(fix: str) -> bool:
    return fix in _lines


def declined(fix: str, reason: str) -> None:
    """The latest reason stands, unless the fix comes to be applied."""
    if _reasons.get(fix) != reason and fix not in _failures:
        _reasons[fix] = reason
        _publish()


def fell_back(fix: str, reason: str) -> None:
    """For some of the job's calls, which then run as they did."""
    declined(fix, reason)
    if (fix, reason) not in _said:
        _said.add((fix, reason))
        warn(f"some calls go without {fix}, from step {_progress.step()}: {reason}.")


def first_line(error: BaseException) -> str:
    """With the next one, if it only introduces that."""
    return (str(error).strip() or repr(error)).replace(":\n", ": ", 1).splitlines()[0][:200]


def failed(fix: str, evidence: str, subject: object = None) -> None:
    evidence = evidence.rstrip(".")
    if (fix, evidence) not in _said:
        _said.add((fix, evidence))
        whose = "" if subject is None else f" for {type(subject).__name__}"
        warn(f"going on without {fix}{whose}, from step {_progress.step()}: {evidence}.")
    _reasons[fix] = _failures[fix] = evidence
    _subjects[fix].discard(id(subject))
    if subject is None or not _subjects[fix]:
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
    global _has_announced
    _has_announced = True
    if _lines:
        warn(f"applied {', '.join(_lines)}.")
    for fix, reason in _unapplied().items():
        warn(f"{fix} was not applied: {reason}.")


def announce_at_exit(process: int) -> None:
    """Where no recorder has done so. A launcher, which runs no model, has nothing to say."""
    if os.getpid() == process and not _has_announced and (_lines or _progress.has_begun()):
        announce()


def clear() -> None:
    global _has_announced
    _has_announced = False
    for record in (asked, _lines, _subjects, _reasons, _failures, _said):
        record.clear()
