"""The GPU that the job believes it has (see src/frontends/script/simulate.cpp)."""

from __future__ import annotations

import json
import os
from typing import NamedTuple


class Target(NamedTuple):
    name: str
    capability: int  # 90 for 9.0
    sms: int
    memory_bytes: int
    memory_gb_s: int
    l2_bytes: int


target = Target(**json.loads(os.environ["RIDGELINE_SIMULATE"]))
