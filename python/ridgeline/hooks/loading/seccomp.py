"""Has the kernel filter this process's system calls, for good. See linux/seccomp.h."""

from __future__ import annotations

import ctypes
import os
import platform
import struct
from typing import NamedTuple

ALLOW, TRAP, NOTIFY = 0x7FFF0000, 0x00030000, 0x7FC00000

_LOAD, _JUMP_IF_EQUAL, _JUMP_IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x45, 0x06
_INSTRUCTION = struct.Struct("HBBI")
_ARGUMENTS_OFFSET, _ARGUMENT_BYTES = 16, 8
_SET_NO_NEW_PRIVILEGES, _SET_FILTER, _NEW_LISTENER = 38, 1, 8

Step = tuple[int, int, int, int]


class Calls(NamedTuple):
    """Their numbers on one kind of machine, each with the place of its path."""

    seccomp: int
    opens: dict[int, int]  # the flags follow the path
    other_lookups: dict[int, int]  # stat, access and openat2


CALLS = {
    "x86_64": Calls(
        317, {2: 0, 257: 1}, {4: 0, 6: 0, 21: 0, 262: 1, 269: 1, 332: 1, 437: 1, 439: 1}
    ),
    "aarch64": Calls(277, {56: 1}, {48: 1, 79: 1, 291: 1, 437: 1, 439: 1}),
}


def calls() -> Calls:
    if (machine := platform.machine()) not in CALLS:
        raise OSError(f"the system calls of {machine} are not known")
    return CALLS[machine]


def always(action: int) -> list[Step]:
    return [(_RETURN, 0, 0, action)]


def unless_flagged(place: int, flags: int, action: int) -> list[Step]:
    """Allows a call whose argument at `place` has any of `flags`."""
    load = _LOAD, 0, 0, _ARGUMENTS_OFFSET + place * _ARGUMENT_BYTES
    return [load, (_JUMP_IF_ANY_BIT, 0, 1, flags), *always(ALLOW), *always(action)]


def install(rules: dict[int, list[Step]], *, listens: bool = False) -> int:
    """`rules` are by call. With `listens`, returns the descriptor on which `NOTIFY` tells."""
    steps: list[Step] = [(_LOAD, 0, 0, 0)]
    for call, rule in rules.items():
        steps += [(_JUMP_IF_EQUAL, 0, len(rule), call), *rule]
    steps += always(ALLOW)
    code = ctypes.create_string_buffer(b"".join(_INSTRUCTION.pack(*step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    libc = ctypes.CDLL(None, use_errno=True)
    libc.prctl(*map(ctypes.c_ulong, (_SET_NO_NEW_PRIVILEGES, 1, 0, 0, 0)))
    words = calls().seccomp, _SET_FILTER, _NEW_LISTENER * listens
    if (result := libc.syscall(*map(ctypes.c_long, words), program)) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
