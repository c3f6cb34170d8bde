"""The fixes that `auto` chooses from, in the order in which it times them.

All are exact. Left out are those that could hold a job up or end it: `compile` and `static-cache`
take up to minutes, and `no-checkpointing` may run out of memory.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import torch

from ..appliers import _ledger as ledger
from ..appliers import kind_of
from ..appliers._applier import Applier
from ..core import state
from .garbage import Garbage
from .handover import Handover
from .signs import Signs
from .threads import Threads

MIN_INPUT_SHARE = 0.05  # of a phase's time, below which workers cannot repay their checks
MIN_KERNELS_STEP_S = 0.003  # in a shorter step the kernels' own times hardly count
MIN_KERNELS_BUSY_SHARE = 0.5  # a job that syncs waits for its kernels long before they fill a step
STALLING_WAIT_S = 20.0
MAX_PADDED_BUSY_SHARE = 0.35
PADDING_WAIT_S = 10.0  # for the graphs of its lengths


class Candidate(NamedTuple):
    kind: type[Applier]
    is_called_for: Callable[[Signs], bool] = lambda _: True
    # Then it is on until it is timed. Any other needs a clear gain.
    is_presumed: Callable[[Signs], bool] = lambda _: True
    wait_s: float = 0  # before it is first timed, where each step without it may stall
    learns: bool = False  # so it gains more as time goes on, and is given up only for a clear loss

    @property
    def fix(self) -> str:
        return self.kind.FIX


def _kernels_limit(signs: Signs) -> bool:
    """Other kernels take seconds to load, and many more if cuDNN is to search among them."""
    if not state.gpus():
        return signs.step_s > MIN_KERNELS_STEP_S
    may_stall = not torch.backends.cudnn.benchmark or signs.age_s > STALLING_WAIT_S
    return may_stall and (signs.gpu.busy_share or 0) >= MIN_KERNELS_BUSY_SHARE


def _launches_vary(signs: Signs) -> bool:
    """Padding pays only through graphs, and only if the GPU has time for it."""
    is_idle = signs.gpu.busy_share is not None and signs.gpu.busy_share < MAX_PADDED_BUSY_SHARE
    return signs.models.attend_to_new_shapes and is_idle and ledger.is_applied("cuda-graphs")


CANDIDATES = (
    Candidate(Handover),  # first, so that `workers` is given the loader as the script made it
    Candidate(kind_of("workers"), lambda signs: signs.input_share > MIN_INPUT_SHARE),
    Candidate(kind_of("channels-last"), _kernels_limit, is_presumed=lambda _: False),
    Candidate(kind_of("gpu-data")),
    Candidate(kind_of("pinned"), is_presumed=lambda _: False),
    Candidate(kind_of("cuda-graphs"), learns=True),
    Candidate(kind_of("fused-optimizer")),
    Candidate(
        Threads,
        lambda signs: signs.step_s > 0,
        is_presumed=lambda signs: signs.input.workers > 0,  # which need the cores
    ),
    Candidate(Garbage, lambda signs: signs.step_s > 0),
    Candidate(kind_of("fused-attention"), lambda signs: signs.step_s > 0),
    Candidate(kind_of("memory-pool")),
    Candidate(
        kind_of("attention-backend"),
        lambda signs: signs.models.attend_to_new_shapes,
        wait_s=STALLING_WAIT_S,
    ),
    Candidate(kind_of("pad-lengths"), _launches_vary, wait_s=PADDING_WAIT_S),
    Candidate(
        kind_of("no-cudnn-search"),
        lambda signs: signs.models.keep_meeting_new_shapes,
        wait_s=STALLING_WAIT_S,
    ),
)
