"""What became of each fix that was asked for, as the events that its applier reports."""

from __future__ import annotations

import enum
import os
import sys
import traceback
from collections import Counter, defaultdict
from typing import NamedTuple

from ..core.messages import warn
from ..core.spool import save
from ..observe.frames import owner_of, short_path
from . import _progress


class Outcome(str, enum.Enum):
    """`tune` reads these names as `FixEvent::Outcome`."""

    APPLIED = "applied"
    UNUSED = "unused"  # its applier met nothing to act on
    DECLINED = "declined"  # it does not suit the job, or some of its calls
    FAILED = "failed"  # it was undone, as after an audit


class Event(NamedTuple):
    fix: str
    outcome: Outcome
    text: str  # the reason or, if it is applied, the lines that do the same in the script
    subject: str = ""  # the type of the model or loader
    file: str = ""  # the innermost line of the user's code at the time
    line: int = 0


asked: list[str] = []  # by name, and not through `auto`
uses: Counter[str] = Counter()
_in_force: dict[str, Event] = {}
_subjects: dict[str, set[int]] = defaultdict(set)  # the models or loaders that each is applied to
_setbacks: dict[str, Event] = {}
_said: set[tuple[str, str]] = set()
_has_announced = False


def applied(fix: str, lines: str, subject: object = None) -> None:
    """`lines` do the same in the script itself."""
    uses[fix] += 1
    _subjects[fix].add(id(subject))
    if fix not in _in_force:
        _setbacks.pop(fix, None)
        _report(_in_force, fix, Outcome.APPLIED, lines, subject)


def is_applied(fix: str) -> bool:
    return fix in _in_force


def reason_against(fix: str) -> str:
    return _setbacks[fix].text if fix in _setbacks else ""


def setbacks() -> list[Event]:
    """Of the fixes that are not in force."""
    return [event for fix, event in _setbacks.items() if fix not in _in_force]


def declined(fix: str, reason: str, subject: object = None) -> None:
    """The latest reason stands, unless the fix has failed or comes to be applied."""
    last = _setbacks.get(fix)
    if last is None or (last.outcome is Outcome.DECLINED and last.text != reason):
        _report(_setbacks, fix, Outcome.DECLINED, reason, subject)


def fell_back(fix: str, reason: str) -> None:
    """For some of the job's calls, which then run as they did."""
    declined(fix, reason)
    if fix in asked and (fix, reason) not in _said:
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
    _subjects[fix].discard(id(subject))
    if subject is None or not _subjects[fix]:
        _in_force.pop(fix, None)
    _report(_setbacks, fix, Outcome.FAILED, evidence, subject)


def withdrawn(fix: str, reason: str, subject: object) -> None:
    """In silence, since it was right, and only did not pay."""
    _subjects[fix].discard(id(subject))
    if not _subjects[fix]:
        _in_force.pop(fix, None)
    declined(fix, reason, subject)


def events() -> list[Event]:
    """The one that stands for each fix. Those in force come first."""
    return [*_in_force.values()] + [
        _setbacks.get(fix) or Event(fix, Outcome.UNUSED, "the job has no use for it")
        for fix in asked
        if fix not in _in_force
    ]


def _report(book: dict[str, Event], fix: str, outcome: Outcome, text: str, subject: object) -> None:
    """A trial saves it at once, so that a crash still tells which fixes could have caused it."""
    name = "" if subject is None else type(subject).__name__
    book[fix] = Event(fix, outcome, text, name, *_users_line())
    if os.environ.get("RIDGELINE_TRIAL"):
        save("ledger", {"events": [event._asdict() for event in events()]})


def _users_line() -> tuple[str, int]:
    for frame, line in traceback.walk_stack(sys._getframe()):
        if owner_of(frame.f_code.co_filename) == "user":
            return short_path(frame.f_code.co_filename), line
    return "", 0


def announce() -> None:
    global _has_announced
    _has_announced = True
    if named := [fix for fix in _in_force if fix in asked]:
        warn(f"applied {', '.join(named)}.")
    for event in events():
        if event.outcome is not Outcome.APPLIED:
            warn(f"{event.fix} was not applied: {event.text}.")


def announce_at_exit(process: int) -> None:
    """Where no recorder has done so. A launcher, which runs no model, has nothing to say."""
    if os.getpid() == process and not _has_announced and (_in_force or _progress.has_begun()):
        announce()


def clear() -> None:
    global _has_announced
    _has_announced = False
    for record in (asked, uses, _in_force, _subjects, _setbacks, _said):
        record.clear()
