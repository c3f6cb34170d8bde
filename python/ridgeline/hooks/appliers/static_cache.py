"""Declines: it gains by skipping the model's Python, which would freeze what that reads."""

from __future__ import annotations

from ._applier import Declined, ProcessApplier


class StaticCache(ProcessApplier):
    FIX = "static-cache"

    def install(self, amount: int) -> None:
        raise Declined("it would skip the model's Python; use cuda-graphs, or make the edit")


APPLIER = StaticCache
