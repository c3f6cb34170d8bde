"""Makes a large trace by repeating a smaller one, with times, ids and step numbers running on."""

from __future__ import annotations

import gzip
import json
import re
from pathlib import Path

import zstandard

# The text before each whole number that must move from tile to tile.
MOVING = re.compile(
    r'("(?:ts|correlation|[Ee]xternal id|id|Sequence number)":|ProfilerStep#)( ?)(\d+)'
)


def read_text(trace: Path) -> str:
    stored = trace.read_bytes()
    if trace.suffix == ".zst":
        return zstandard.ZstdDecompressor().stream_reader(stored).read().decode()
    return (gzip.decompress(stored) if trace.suffix == ".gz" else stored).decode()


def tile(source: Path, target: Path, size_bytes: int) -> None:
    """Writes at least `size_bytes` to `target`, in the profiler's own layout."""
    text = read_text(source)
    start = text.index("[", text.index('"traceEvents"')) + 1
    end = json.JSONDecoder(strict=False).raw_decode(text, start - 1)[1] - 1
    parts = MOVING.split(text[start:end].rstrip())
    keys, numbers = parts[1::4], [int(number) for number in parts[3::4]]
    strides = {}
    for key in set(keys):
        values = [number for other, number in zip(keys, numbers, strict=True) if other == key]
        strides[key] = max(values) - min(values) + 1
    strides['"id":'] = strides.get('"correlation":', 0)  # a flow has its launch's id
    with target.open("w") as out:
        out.write(text[:start])
        for index in range(-(-size_bytes // (end - start))):
            moved = zip(keys, numbers, strict=True)
            parts[3::4] = [str(number + index * strides[key]) for key, number in moved]
            out.write(("," if index else "") + "".join(parts))
        out.write(text[end:])
