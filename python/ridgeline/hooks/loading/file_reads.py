"""Notes the files that a worker opens or asks about, and how each stood then.

Python tells only of its own opens. So the kernel is asked to hold each system call that takes a
path, until a watcher has stamped the file. The watcher is a process, since C code may hold
Python's lock meanwhile.
"""

from __future__ import annotations

import builtins
import contextlib
import ctypes
import fcntl
import io
import os
import pickle
import re
import signal
import socket
import struct
import sys
from typing import Any

from ..core.patches import Function, lasting
from . import seccomp
from .dataset_state import Stamp, stamp_of
from .mailbox import memory_file

Stamps = dict[str, "Stamp | None"]  # by path

FIRST_KERNEL = (5, 5)  # that can let a held call go on
UNSEEN_READ = "C code opens a file for it, and this kernel cannot tell which"

# From linux/prctl.h and linux/seccomp.h.
_SET_DEATH_SIGNAL, _SET_DUMPABLE = 1, 4
_RECEIVE, _SEND, _CONTINUE = 0xC0502100, 0xC0182101, 1
_NOTICE = struct.Struct("Q8xi12x6Q")  # its id, the call's number, and the call's arguments
_ANSWER = struct.Struct("QqiI")
_WORKING_FOLDER, _LONGEST_PATH = -100, 4096

_NOT_DATA = re.compile(r"/(proc|sys|dev(?!/shm/))/")  # where libraries learn about the machine
_SEEN = os.O_ASYNC  # a flag that `open` ignores, and so no one else gives


def watch() -> _HeldCalls | _PythonsOpens:
    """For good, and so only in a worker. Raises OSError if the kernel has no filters at all."""
    if tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) >= FIRST_KERNEL:
        with contextlib.suppress(OSError):  # a container may have taken the one listener
            return _HeldCalls()
    return _PythonsOpens()


class _HeldCalls:
    def __init__(self) -> None:
        self._path_places = {**seccomp.calls().opens, **seccomp.calls().other_lookups}
        self._notes = memory_file("ridgeline-paths")  # whose offset the watcher shares
        ours, theirs = socket.socketpair()
        with ours, theirs, open("/proc/self/mem", "rb", buffering=0) as memory:
            if os.fork() == 0:
                try:
                    ours.close()
                    ctypes.CDLL(None).prctl(_SET_DEATH_SIGNAL, ctypes.c_ulong(signal.SIGKILL))
                    (listener,) = socket.recv_fds(theirs, 1, 1)[1]
                    while True:
                        self._stamp_and_release(listener, memory.fileno())
                finally:
                    os._exit(0)
            rules = dict.fromkeys(self._path_places, seccomp.always(seccomp.NOTIFY))
            socket.send_fds(ours, [b"."], [listener := seccomp.install(rules, listens=True)])
            os.close(listener)

    def begin(self) -> None:
        self._notes.seek(0)

    def take(self) -> Stamps:
        """Of the files since `begin`."""
        stamps: Stamps = {}
        size_bytes = self._notes.tell()
        notes = io.BytesIO(os.pread(self._notes.fileno(), size_bytes, 0))
        while notes.tell() < size_bytes:
            stamps.setdefault(*pickle.load(notes))
        return stamps

    def _stamp_and_release(self, listener: int, memory: int) -> None:
        with contextlib.suppress(FileNotFoundError):  # a signal has interrupted the call
            fcntl.ioctl(listener, _RECEIVE, notice := bytearray(_NOTICE.size))
            identity, call, *arguments = _NOTICE.unpack(notice)
            place = self._path_places[call]
            folder = ctypes.c_int(arguments[0]).value if place else _WORKING_FOLDER
            with contextlib.suppress(OSError):  # a bad address or folder, for which the call fails
                text = os.pread(memory, _LONGEST_PATH, arguments[place]).partition(b"\0")[0]
                if (path := os.fsdecode(text)) and not _NOT_DATA.match(path):
                    path = _within(folder, path)
                    self._notes.write(pickle.dumps((path, stamp_of(path))))
            fcntl.ioctl(listener, _SEND, _ANSWER.pack(identity, 0, 0, _CONTINUE))


def _within(folder: int, path: str) -> str:
    if folder == _WORKING_FOLDER or os.path.isabs(path):
        return path
    return os.path.join(os.readlink(f"/proc/{os.getppid()}/fd/{folder}"), path)


class _PythonsOpens:
    """Where the kernel holds no calls. Any other open of a file ends the worker with SIGSYS."""

    def __init__(self) -> None:
        self._stamps: Stamps = {}
        sys.addaudithook(self._note_listing)
        lasting.add(os, "open", self._marking)
        lasting.add(os, "stat", self._noting)
        for module in (builtins, io):
            lasting.add(module, "open", _through_os_open)
        signal.signal(signal.SIGSYS, signal.SIG_DFL)
        ctypes.CDLL(None).prctl(_SET_DUMPABLE, ctypes.c_ulong(0))
        seccomp.install(
            {
                call: seccomp.unless_flagged(place + 1, _SEEN | os.O_DIRECTORY, seccomp.TRAP)
                for call, place in seccomp.calls().opens.items()
            }
        )

    def begin(self) -> None:
        self._stamps = {}

    def take(self) -> Stamps:
        return dict(self._stamps)

    def _note(self, file: Any) -> None:
        if not isinstance(file, int) and (path := os.fsdecode(file)) not in self._stamps:
            self._stamps[path] = None  # since taking a stamp comes by here again
            self._stamps[path] = stamp_of(path)

    def _note_listing(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in ("os.listdir", "os.scandir"):
            self._note(arguments[0] or ".")

    def _noting(self, plain: Function) -> Function:
        def look_up(path: Any, *args: Any, **kwargs: Any) -> Any:
            self._note(path)
            return plain(path, *args, **kwargs)

        return look_up

    def _marking(self, plain: Function) -> Function:
        return self._noting(
            lambda path, flags, *more, **named: plain(path, flags | _SEEN, *more, **named)
        )


def _through_os_open(plain: Function) -> Function:
    return lambda *args, **kwargs: plain(*args, **{"opener": os.open, **kwargs})
