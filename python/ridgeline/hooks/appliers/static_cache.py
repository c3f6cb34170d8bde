"""Declines: a graph that skips the job's Python freezes every value that the Python reads."""

from __future__ import annotations

from . import _ledger as ledger


def install(_amount: int) -> None:
    ledger.declined("static-cache", "it would freeze values that the job's Python changes")
