"""Has Transformers make the same attention mask in a warm-up call as in the capture after it.

It leaves out a mask that hides nothing, but under capture cannot look. A compiled layer would then
compile again inside the capture, and fail. Some releases also make a mask where none was given,
which costs the fast attention kernels.
"""

from __future__ import annotations

import functools
import threading
from typing import Any

from ...core import state
from ...core.imports import when_imported
from ...core.models import Call
from ...core.patches import APPLIES, Function, lasting

_thread = threading.local()


def _never_looking(plain: Function) -> Function:
    def is_tracing(tensor: Any = None) -> bool:
        if state.is_being_traced() or not getattr(_thread, "is_for_graph", False):
            return plain(tensor)
        return tensor is not None

    return is_tracing


@functools.cache
def _install() -> None:
    def patch(module: Any) -> None:
        if hasattr(module, "is_tracing"):
            lasting.add(module, "is_tracing", _never_looking, APPLIES)

    when_imported("transformers.masking_utils", patch)


def with_steady_masks(plain: Call) -> Call:
    _install()

    def call(*args: Any, **kwargs: Any) -> Any:
        _thread.is_for_graph = True
        try:
            return plain(*args, **kwargs)
        finally:
            _thread.is_for_graph = False

    return call
