"""Waits for the job to import PyTorch, and then attaches the fixes and the recorder."""

from __future__ import annotations

import glob
import os
import sys

from .core.imports import when_imported
from .core.messages import warn


def _attach(_torch: object) -> None:
    try:
        if os.environ.get("RIDGELINE_CHECK"):
            from .check import attach_to_process
        else:
            from .attach import attach_to_process

        attach_to_process()
    except Exception as error:
        warn(f"not recording this process: {error!r}")


def _point_to_cupti() -> None:
    """The collector cannot know where pip put libcupti."""
    for folder in sys.path:
        for path in glob.glob(os.path.join(glob.escape(folder), "nvidia/*/lib/libcupti.so.1?")):
            os.environ.setdefault("RIDGELINE_CUPTI", path)


def install() -> None:
    if os.environ.get("RIDGELINE_SIMULATE"):
        from .simulate import startup

        startup.install()
        return
    _point_to_cupti()
    if os.environ.get("RIDGELINE_RECORDER") != "cupti":
        os.environ["RIDGELINE_TORCH_HOOKED"] = "1"  # the collector stands down if PyTorch is loaded
        when_imported("torch", _attach)
