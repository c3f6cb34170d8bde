"""Copies batches to the GPU without making the host wait."""

from __future__ import annotations

from ..loading.uploads import uploader
from . import _ledger as ledger
from ._applier import ProcessApplier


class Pinned(ProcessApplier):
    FIX = "pinned"
    LINES = """\
DataLoader(..., pin_memory=True)  # or batch = batch.pin_memory()
batch.to("cuda", non_blocking=True)"""

    def install(self, amount: int) -> None:
        ledger.declined(self.FIX, "the job moves no batch to a GPU with `to` or `cuda`")
        uploader.join(self.FIX, lambda: ledger.applied(self.FIX, self.LINES))

    def _pause_work(self, is_paused: bool) -> None:
        uploader.pause_moves(is_paused)

    def undo(self) -> None:
        super().undo()
        uploader.leave(self.FIX)


APPLIER = Pinned
