"""Stops cuDNN from timing its convolutions anew for each shape."""

from __future__ import annotations

import torch

from ..core.models import Call
from . import _ledger as ledger

LAYER = 5


def wrap(_model: torch.nn.Module, call: Call) -> Call:
    """At a model's first call, since the script itself turns the search on."""
    ledger.declined("no-cudnn-search", "the job does not set cudnn.benchmark")
    if torch.backends.cudnn.benchmark:
        torch.backends.cudnn.benchmark = False
        ledger.applied("no-cudnn-search", "torch.backends.cudnn.benchmark = False")
    return call
