"""Notes that the job trains, which it may do late, and with no recorder there to see it.

From then on no copy of the weights can be trusted: a fused optimiser, a graph and a write to
`.data` all change a weight and leave its version as it was.
"""

from __future__ import annotations

from typing import Any

import torch

from ..core import state
from ..core.patches import APPLIES, Patches

_patches = Patches()


def _note(*_: Any, **__: Any) -> None:
    if not state.is_being_traced():
        state.trains = True
        _patches.undo()


def watch() -> None:
    _patches.before(torch.optim.Optimizer, "__init__", _note, APPLIES)
    # For an optimiser that was made before we came, and for updates that are written by hand.
    _patches.before(torch.autograd, "backward", _note, APPLIES)
    _patches.before(torch.autograd, "grad", _note, APPLIES)
