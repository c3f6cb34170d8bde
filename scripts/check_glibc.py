"""Checks that each file, and every library embedded in it, needs nothing beyond glibc 2.28."""

from __future__ import annotations

import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

OLDEST = (2, 28)
PARTS_OF_GLIBC = re.compile(r"(lib(c|m|dl|pthread|rt)|ld-linux-[\w-]+)\.so\.\d")


def images_in(content: bytes) -> Iterator[tuple[int, bytes]]:
    """The file itself and each library for the same processor inside it, with where it begins."""
    shared_object, processor = b"\x03\x00", content[18:20]
    yield 0, content
    for found in re.finditer(b"\x7fELF\x02\x01\x01", content):
        start = found.start()
        if start > 0 and content[start + 16 : start + 20] == shared_object + processor:
            yield start, content[start:]


def is_too_new(version: str) -> bool:
    numbers = re.fullmatch(r"GLIBC_(\d+)\.(\d+)[.\d]*", version)
    return numbers is None or (int(numbers[1]), int(numbers[2])) > OLDEST


def unmet_needs(image: bytes) -> list[str]:
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(image)
        command = ["readelf", "--wide", "--dynamic", "--dyn-syms", "--version-info", file.name]
        text = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    libraries = re.findall(r"\(NEEDED\).*\[(.+)\]", text)
    needs = [library for library in libraries if not PARTS_OF_GLIBC.fullmatch(library)]
    needs += [f"the folder {path}" for path in re.findall(r"\(R(?:UN)?PATH\).*\[(.+)\]", text)]
    for version in filter(is_too_new, re.findall(r"Name: (\S+)  Flags: \w+  Version", text)):
        symbols = re.findall(rf"(\S+)@{re.escape(version)} ", text)
        needs.append(f"{version} ({', '.join(symbols)})")
    return needs


def main(paths: list[str]) -> int:
    faults = []
    for path in paths:
        images = list(images_in(Path(path).read_bytes()))
        print(f"{path}: checking it and {len(images) - 1} embedded libraries against glibc 2.28")
        for start, image in images:
            place = f"the library at byte {start} of {path}" if start else path
            faults += [f"{place} needs {need}" for need in unmet_needs(image)]
    if faults:
        print(*faults, sep="\n", file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
