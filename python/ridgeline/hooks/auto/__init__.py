"""`--apply auto`: chooses the exact fixes that pay, inside the one real run.

`candidates` lists the fixes, and the `signs` that call for each. `pace` finds the job's steps and
its phases. In each `phase`, spells with and without a fix alternate, and a `contest` weighs them.
`chooser` joins these, with the `ranks`, the `memory` of earlier runs, and the `summary`.
"""

from __future__ import annotations

import atexit

from .. import appliers
from .candidates import CANDIDATES
from .chooser import Chooser

_AUTO = "auto"


def is_among(choices: str) -> bool:
    return _AUTO in choices.split(",")


def named_beside(choices: str) -> str:
    return ",".join(choice for choice in choices.split(",") if choice != _AUTO)


def install(choices: str) -> Chooser:
    """For the life of the process. Fixes that are named too stay on, whatever they gain."""
    kinds = [candidate.kind for candidate in CANDIDATES]
    chooser = Chooser(appliers.install(named_beside(choices), kinds))
    atexit.register(chooser.finish)
    return chooser
