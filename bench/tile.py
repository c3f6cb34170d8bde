"""Makes a large trace by repeating a real one, with times, ids and step numbers running on."""

from __future__ import annotations

import re
from pathlib import Path

import zstandard

# The text before each whole number that must move from tile to tile.
MOVING = re.compile(
    r'("ts": |"correlation": |"External id": |"id": |"Sequence number": |ProfilerStep#)(\d+)'
)


def tile(source: Path, target: Path, size_bytes: int) -> None:
    """Writes at least `size_bytes` to `target`, in the profiler's own layout."""
    text = zstandard.ZstdDecompressor().stream_reader(source.read_bytes()).read().decode()
    start = text.index("[", text.index('"traceEvents"')) + 1
    end = text.rindex("]")
    parts = MOVING.split(text[start:end].rstrip())
    keys, numbers = parts[1::3], [int(number) for number in parts[2::3]]
    strides = {}
    for key in set(keys):
        values = [number for other, number in zip(keys, numbers, strict=True) if other == key]
        strides[key] = max(values) - min(values) + 1
    strides['"id": '] = strides['"correlation": ']  # a flow's id is its launch's correlation
    with target.open("w") as out:
        out.write(text[:start])
        for index in range(-(-size_bytes // (end - start))):
            moved = zip(keys, numbers, strict=True)
            parts[2::3] = [str(number + index * strides[key]) for key, number in moved]
            out.write(("," if index else "") + "".join(parts))
        out.write(text[end:])
