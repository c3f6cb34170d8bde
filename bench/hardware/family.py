"""Reads, fits and rewrites the columns of src/machine/cost/family.def."""

from __future__ import annotations

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy
from scipy.optimize import least_squares

ROOT = Path(__file__).resolve().parents[2]
PATH = ROOT / "src/machine/cost/family.def"
ESTIMATE, AMPERE, ADA, HOPPER, BLACKWELL, OTHER = range(6)
_ROWS = re.findall(r"^FAMILY\((\w+), (.*)\)", PATH.read_text(), re.MULTILINE)
NAMES = [name for name, _ in _ROWS]
TABLE = numpy.array([[float(value) for value in values.split(",")] for _, values in _ROWS])


def rows_between(first: str, last: str) -> list[int]:
    return list(range(NAMES.index(first), NAMES.index(last) + 1))


def fit(errors: Callable[[Any], Any], rows: list[int], start: Any, prior: float) -> Any:
    """Least squares over logarithms, with large errors weighed down and a pull to `start`."""

    def constants(logs: Any) -> Any:
        trial = start.copy()
        trial[rows] *= numpy.exp(logs)
        return trial

    def residuals(logs: Any) -> Any:
        return numpy.concatenate([errors(constants(logs)), prior * logs])

    first = numpy.full(len(rows), 0.01)
    found = least_squares(
        residuals, first, loss="soft_l1", f_scale=0.05, diff_step=0.02, max_nfev=30
    )
    return constants(found.x)


def save(rows: list[int]) -> None:
    text = PATH.read_text()
    for row in rows:
        values = ", ".join(f"{float(f'{value:.3g}'):g}" for value in TABLE[row])
        text = re.sub(rf"FAMILY\({NAMES[row]}, .*\)", f"FAMILY({NAMES[row]}, {values})", text)
    PATH.write_text(text)
