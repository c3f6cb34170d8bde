"""Applies fixes to a job from outside. Each has the file of its id, as it has in src/fixes.

Such a file may define `install(amount)`, which acts on the process at once. It may also define
`wrap(model, call)`, which acts on each model, and then its `LAYER`: the lowest wraps first.
"""

from __future__ import annotations

import functools
import importlib
from typing import Any

from ..core.models import Call, Wrap
from . import _ledger as ledger
from . import _training

announce = ledger.announce


def _guarded(fix: str, wrap: Wrap, model: Any, call: Call) -> Call:
    try:
        return wrap(model, call)
    except Exception as error:
        ledger.failed(fix, error, model)
        return call


def install(choices: str) -> list[Wrap]:
    """Takes ids such as "amp,workers=4". Returns the wrappers of those that act on models."""
    amounts = dict(choice.partition("=")[::2] for choice in choices.split(",") if choice)
    ledger.asked.extend(amounts)
    if amounts:
        _training.watch()
    layers = []
    for fix, amount in amounts.items():
        applier = importlib.import_module("." + fix.replace("-", "_"), __name__)
        if hasattr(applier, "install"):
            applier.install(int(amount or 0))
        if hasattr(applier, "wrap"):
            layers.append((applier.LAYER, functools.partial(_guarded, fix, applier.wrap)))
    return [wrap for _, wrap in sorted(layers, key=lambda layer: layer[0])]
