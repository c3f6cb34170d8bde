"""A diff that `git apply` takes, whatever the file's encoding and line ends."""

from __future__ import annotations

import difflib
import io
import os


def unified_diff(name: str, before: bytes, after: bytes) -> bytes:
    old, new = (os.fsencode(f"{side}/{name}") for side in "ab")
    end = b"\t" if " " in name else b""
    lines = difflib.diff_bytes(
        difflib.unified_diff,
        io.BytesIO(before).readlines(),
        io.BytesIO(after).readlines(),
        old + end,
        new + end,
    )
    unended = b"\n\\ No newline at end of file\n"
    body = b"".join(line if line.endswith(b"\n") else line + unended for line in lines)
    return body and b"diff --git %b %b\n%b" % (old, new, body)
