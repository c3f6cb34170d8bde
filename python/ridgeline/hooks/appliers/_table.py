"""Reads fixes.def, which states each fix's order, precision, risk and limits for C++ too."""

from __future__ import annotations

import pathlib
import re
from typing import NamedTuple


class Row(NamedTuple):
    order: int  # the highest is nearest to the model
    is_exact: bool
    risk: int  # 0 if it has no applier


_TEXT = pathlib.Path(__file__).with_name("fixes.def").read_text(encoding="utf-8")
_ROWS = re.findall(r"^FIX\((\w+), +(\w+), (\d)", _TEXT, re.MULTILINE)

FIXES = {
    name.replace("_", "-"): Row(order, precision == "kExact", int(risk))
    for order, (name, precision, risk) in enumerate(_ROWS)
}
LIMITS = {name: int(n) for name, n in re.findall(r"^LIMIT\((\w+), (\d+)", _TEXT, re.MULTILINE)}
