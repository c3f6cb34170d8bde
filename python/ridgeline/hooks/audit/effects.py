"""Keeps a dry run from reaching outside the process, where nothing can be taken back."""

from __future__ import annotations

import builtins
import contextlib
import io
import logging
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from typing import Any

import torch

from ..core import state
from ..core.messages import quietly
from ..core.patches import Function, Layer, Patches

_COLLECTIVES = ("reduce", "gather", "broadcast", "scatter", "alltoall", "send", "recv", "barrier")


class Irreversible(BaseException):
    """The code was about to do something for good. The job's `except Exception` lets this pass."""


class _Muted:
    """A stream that drops what the auditing thread writes."""

    def __init__(self, stream: Any) -> None:
        self.unmuted, self._thread = getattr(stream, "unmuted", stream), threading.get_ident()

    def write(self, text: str) -> int:
        return len(text) if threading.get_ident() == self._thread else self.unmuted.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.unmuted, name)


def in_dry_runs(act: Function) -> Layer:
    """`act` is given the plain function and its arguments. Other threads are left alone."""

    def layer(plain: Function) -> Function:
        return lambda *args, **kwargs: (
            act(plain, *args, **kwargs) if state.is_dry_run() else plain(*args, **kwargs)
        )

    return layer


def _refusing(deed: str) -> Layer:
    def refuse(*_: Any, **__: Any) -> None:
        raise Irreversible(deed)

    return in_dry_runs(refuse)


def _open_to_read(plain: Function, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
    if set(mode) & set("wax+"):
        raise Irreversible("writes a file")
    return plain(file, mode, *args, **kwargs)


def refuse_outside_effects(patches: Patches) -> None:
    """In dry runs, until the patches are undone."""
    for module in (builtins, io):
        patches.add(module, "open", in_dry_runs(_open_to_read))
    for name in ("remove", "unlink", "rename", "replace", "system"):
        patches.add(os, name, _refusing("changes files"))
    patches.add(torch, "save", _refusing("writes a file"))
    patches.add(subprocess.Popen, "__init__", _refusing("starts a process"))
    for name in ("connect", "send", "sendall"):
        patches.add(socket.socket, name, _refusing("uses the network"))
    patches.add(torch.autograd, "backward", _refusing("runs a backward pass of its own"))
    if state.is_distributed():
        group = torch.distributed.ProcessGroup
        for name in [name for name in vars(group) if any(word in name for word in _COLLECTIVES)]:
            patches.add(group, name, _refusing("communicates with other ranks"))


@contextlib.contextmanager
def muted() -> Iterator[None]:
    """What this thread prints is dropped."""
    streams = sys.stdout, sys.stderr
    ours: Any = _Muted(sys.stdout), _Muted(sys.stderr)
    sys.stdout, sys.stderr = ours
    try:
        yield
    finally:
        if (sys.stdout, sys.stderr) == ours:
            sys.stdout, sys.stderr = streams


@contextlib.contextmanager
def contained(*, compiles: bool = False) -> Iterator[None]:
    """Printing and logging are dropped, and other outside effects raise `Irreversible`.

    The compiler writes files and starts processes, so nothing is refused while it may run. The
    same code has then passed without it already.
    """
    patches = Patches()
    patches.add(logging.Logger, "handle", in_dry_runs(lambda *_: None))
    if not compiles:
        refuse_outside_effects(patches)
    try:
        with state.dry_run(), muted(), quietly(), torch.autograd.set_multithreading_enabled(False):
            yield
    finally:
        patches.undo()
