"""Copies batches to the GPU on a side stream, beside the kernels."""

from __future__ import annotations

from . import _ledger as ledger
from ._uploads import uploader


def install(_amount: int) -> None:
    ledger.declined("prefetch", "the job moves no batch to a GPU with `to` or `cuda`")
    uploader().uses_side_stream = True
