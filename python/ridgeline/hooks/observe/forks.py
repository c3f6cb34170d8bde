"""Lets a child that is forked after a profile end.

The profiler starts a thread that waits on a condition variable for good. A child inherits the
variable without the thread, and at exit its destructor waits for ever for that thread to leave.
"""

from __future__ import annotations

import ctypes
import functools
import os


@functools.cache
def let_children_end() -> None:
    """Has each later child end once Python has, before the destructors that it inherited."""
    libc = ctypes.CDLL(None)
    if not hasattr(libc, "on_exit"):
        return
    on_exit, at_exit, end, flush = libc.on_exit, libc["__cxa_atexit"], libc._exit, libc.fflush

    def in_child() -> None:
        on_exit(end, None)  # which is given the exit code
        at_exit(flush, None, None)  # the last to be registered runs first

    os.register_at_fork(after_in_child=in_child)
