"""Copies batches to the GPU on a side stream, beside the kernels."""

from __future__ import annotations

from .pinned import Pinned


class Prefetch(Pinned):
    FIX = "prefetch"
    LINES = """\
with torch.cuda.stream(side): batch = pinned_batch.to("cuda", non_blocking=True)
torch.cuda.current_stream().wait_stream(side); batch.record_stream(torch.cuda.current_stream())"""


APPLIER = Prefetch
