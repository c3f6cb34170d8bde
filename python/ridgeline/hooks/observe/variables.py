"""Reads a running frame's variables without keeping their values alive."""

from __future__ import annotations

import inspect
import sys
from types import FrameType
from typing import Any

_OWN_REFERENCES = 3  # the frame's, a variable's and an argument's


def variables_of(frame: FrameType) -> dict[str, Any]:
    """Before Python 3.13, asking leaves a copy on the frame, which would hold the job's tensors."""
    shared = frame.f_locals
    variables = dict(shared)
    is_copy = isinstance(shared, dict) and frame.f_code.co_flags & inspect.CO_OPTIMIZED
    if is_copy and sys.getrefcount(shared) <= _OWN_REFERENCES and frame.f_trace is None:
        shared.clear()
    return variables
