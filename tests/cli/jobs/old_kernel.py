"""Runs a command as on a kernel that has neither Landlock nor namespaces."""

import ctypes
import errno
import os
import platform
import struct
import sys

LOAD, JUMP_IF_EQUAL, RETURN = 0x20, 0x15, 0x06
FAIL, ALLOW = 0x50000, 0x7FFF0000
NO_NEW_PRIVILEGES, SECCOMP, FILTER = 38, 22, 2
LANDLOCK, UNSHARE = 444, {"x86_64": 272, "aarch64": 97}[platform.machine()]

steps = [
    (LOAD, 0, 0, 0),
    (JUMP_IF_EQUAL, 1, 0, LANDLOCK),
    (JUMP_IF_EQUAL, 0, 1, UNSHARE),
    (RETURN, 0, 0, FAIL | errno.ENOSYS),
    (RETURN, 0, 0, ALLOW),
]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
prctl = ctypes.CDLL(None).prctl
assert prctl(NO_NEW_PRIVILEGES, *map(ctypes.c_ulong, (1, 0, 0, 0))) == 0
assert prctl(SECCOMP, FILTER, struct.pack("HP", len(steps), ctypes.addressof(code))) == 0
os.execv(sys.argv[1], sys.argv[1:])
