"""Reads fixes.def, which states each fix's order and limits for C++ too."""

from __future__ import annotations

import pathlib
import re

_TEXT = pathlib.Path(__file__).with_name("fixes.def").read_text(encoding="utf-8")
_NAMES = re.findall(r"^FIX\((\w+),", _TEXT, re.MULTILINE)

# The highest is nearest to the model.
ORDER = {name.replace("_", "-"): place for place, name in enumerate(_NAMES)}
LIMITS = {name: int(n) for name, n in re.findall(r"^LIMIT\((\w+), (\d+)", _TEXT, re.MULTILINE)}
