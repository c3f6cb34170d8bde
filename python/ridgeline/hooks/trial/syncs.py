"""Finds the lines of the job that wait for the GPU, through PyTorch's own warning for them."""

from __future__ import annotations

import contextlib
import os
import traceback
import warnings
from collections.abc import Iterator
from typing import Any

import torch

WARNING = "called a synchronizing CUDA operation"
_HOOKS = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
_TRIAL = os.path.join(_HOOKS, "trial")


def _place() -> str:
    """The innermost line that is neither ours nor PyTorch's."""
    torch_folder = os.path.dirname(torch.__file__) + os.sep
    for frame in reversed(traceback.extract_stack()[:-2]):
        if frame.filename.startswith(_TRIAL):
            break
        is_warning = os.path.basename(frame.filename) in ("warnings.py", "_py_warnings.py")
        if not (is_warning or frame.filename.startswith((torch_folder, _HOOKS))):
            return f"{frame.filename}:{frame.lineno}: {frame.line}"
    return ""


@contextlib.contextmanager
def noting_syncs(places: list[str]) -> Iterator[None]:
    show = warnings.showwarning

    def note(message: Any, *args: Any, **kwargs: Any) -> None:
        if WARNING not in str(message):
            show(message, *args, **kwargs)
        elif (place := _place()) and place not in places:
            places.append(place)

    has_gpu = torch.cuda.is_initialized()
    with warnings.catch_warnings():
        warnings.filterwarnings("always", WARNING)
        warnings.filterwarnings("ignore", "Synchronization debug mode")
        warnings.showwarning = note
        if has_gpu:
            torch.cuda.set_sync_debug_mode("warn")
        try:
            yield
        finally:
            if has_gpu:
                torch.cuda.set_sync_debug_mode("default")
