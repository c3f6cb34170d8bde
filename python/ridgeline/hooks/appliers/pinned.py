"""Copies batches to the GPU without making the host wait."""

from __future__ import annotations

from . import _ledger as ledger
from ._uploads import uploader


def install(_amount: int) -> None:
    ledger.declined("pinned", "the job moves no batch to a GPU with `to` or `cuda`")
    uploader()
