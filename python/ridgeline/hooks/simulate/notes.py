"""What the reader of a simulation must be told, and how a job is refused."""

from __future__ import annotations

import contextlib
import os
import sys
from collections import Counter
from typing import NoReturn

from ..core.messages import warn
from . import places

VALUE, BRANCH, SIZE = "value", "branch", "size"
_MAX_LINES_NAMED = 4

_reads: Counter[tuple[str, str, str]] = Counter()  # by kind, line and stand-in
_others: dict[str, str] = {}


def note_read(kind: str, stand_in: str) -> None:
    line, is_condition = places.current_line()
    _reads[BRANCH if is_condition and kind == VALUE else kind, line, stand_in] += 1


def note(name: str, message: str) -> None:
    _others.setdefault(name, message)


def note_failure_when_steered(error: BaseException) -> None:
    """Short epochs and made-up results may be to blame, so the job is not said to have failed."""
    where = f"{type(error).__name__}, at {places.line_of(error)}"
    note("ended-early", f"With its epochs cut short, the job ended with {where}.")


def has_stand_ins() -> bool:
    return bool(_reads)


def _lines(kind: str) -> str:
    found = [f"{line} ({value})" for (of, line, value), _ in _reads.most_common() if of == kind]
    more = len(found) - _MAX_LINES_NAMED
    return ", ".join(found[:_MAX_LINES_NAMED]) + (f", and {more} more" if more > 0 else "")


def all_notes() -> list[dict[str, str]]:
    texts = {
        BRANCH: ("data-dependent-branch", "What runs depends on data, which is made up, at {}."),
        SIZE: ("data-dependent-size", "A tensor's size depends on data, which is made up, at {}."),
        VALUE: ("stand-in", "The job read stand-ins for its results at {}."),
    }
    found = [
        {name: text.format(_lines(kind))} for kind, (name, text) in texts.items() if _lines(kind)
    ]
    return found + [{name: message} for name, message in _others.items()]


def end_job(code: int) -> NoReturn:
    """At once, since nothing that the job does on its way out would be kept."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError, AttributeError):
            stream.flush()
    os._exit(code)


def explain_failure(reason: str) -> None:
    warn(f"cannot simulate this job: {reason}")
    for found in all_notes():
        warn(*found.values())


def refuse(reason: str) -> NoReturn:
    explain_failure(f"{reason}, at {places.current_line()[0]}.")
    end_job(1)
