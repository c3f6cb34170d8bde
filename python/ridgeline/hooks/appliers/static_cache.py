"""Declines: a graph that skips the job's Python freezes every value that the Python reads."""

from __future__ import annotations

from ._applier import Declined, ProcessApplier


class StaticCache(ProcessApplier):
    FIX = "static-cache"

    def install(self, amount: int) -> None:
        raise Declined("it would freeze values that the job's Python changes")


APPLIER = StaticCache
