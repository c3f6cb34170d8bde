from __future__ import annotations

import json
import os
import warnings
from typing import Any

from . import _core
from ._analysis import Path, Prices, _prices
from ._result import _build
from .results import Estimate, ServingPlan, TrainingPlan


def _spelt(name: str, value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list | tuple):
        return (";" if name == "set" else ",").join(_spelt(name, item) for item in value)
    return os.fspath(value) if isinstance(value, os.PathLike) else str(value)


def _question(flags: dict[str, Any]) -> dict[str, str]:
    return {name: _spelt(name, value) for name, value in flags.items() if value is not None}


def plan_serving(model: Path, *, price: Prices = (), **flags: Any) -> ServingPlan:
    """Ranks the GPUs and layouts that can serve a model. Raises `ridgeline.Error`.

    Arguments have the names of `plan serve`'s flags: rate=20, input_len=1024, gpu=["H100", "B200"].
    If nothing keeps to the limits, there are no `cases`, and `impossible` says why.
    """
    question = _question({"model": model, **flags})
    return ServingPlan._load(*_core.call("plan_serving", question, _prices(price)))


def plan_training(model: Path, *, price: Prices = (), **flags: Any) -> TrainingPlan:
    """Likewise for `plan train`: gpus=64, seq_len=4096, batch=1024, tokens="2T"."""
    question = _question({"model": model, **flags})
    return TrainingPlan._load(*_core.call("plan_training", question, _prices(price)))


def estimate(kind: str, **flags: Any) -> Estimate:
    """Predicts a "gemm", "attention", "collectives" or "transformer". Raises `ridgeline.Error`.

    Arguments have the names of `estimate`'s flags: m=4096, n=4096, k=4096, gpu="H200".
    """
    fields, notes = _core.call("estimate", kind, _question(flags))
    for note in notes:
        warnings.warn(note, stacklevel=2)
    return _build(Estimate, json.loads(fields))


def gpus() -> list[dict[str, Any]]:
    """The catalogue, with the fields of a GPU's description."""
    return json.loads(_core.call("gpus"))["gpus"]
