"""The GPU that the job believes it has, and what is changed for a probe.

src/frontends/script/script_runner.cpp writes both.
"""

from __future__ import annotations

import json
import os
from typing import NamedTuple


class Target(NamedTuple):
    name: str
    capability: int  # 90 for 9.0
    sms: int
    memory_bytes: int
    allocator_bytes: int  # all but the CUDA context
    room_bytes: int  # that tensors can take
    memory_gb_s: int
    l2_bytes: int
    is_isolated: bool
    scan_s: float  # for each search for the longest batch
    has_even_batches: bool  # by the user's word


class Probe(NamedTuple):
    """A further run of the job, with a change, of which only the memory is wanted."""

    setting: str = ""  # the id of a `BatchSetting`
    batch: int = 0
    accumulates: bool = False
    uses_bf16: bool = False
    has_no_grad: bool = False
    gpus: int = 0
    inputs_vary: bool = True  # as the first run has found


target = Target(**json.loads(os.environ["RIDGELINE_SIMULATE"]))
probe = Probe(**json.loads(given)) if (given := os.environ.get("RIDGELINE_MEMORY_PROBE")) else None
