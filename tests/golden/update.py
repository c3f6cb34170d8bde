"""Rewrites expected/ and the manual's samples from the binary. scripts/update runs this."""

import tempfile
from pathlib import Path

from cases import CASES, EXPECTED, outputs, write_inputs
from manual import PAGES, refreshed

with tempfile.TemporaryDirectory() as folder:
    write_inputs(Path(folder))
    files = {file: text for name in CASES for file, text in outputs(name, Path(folder)).items()}
for stale in EXPECTED.iterdir():
    stale.unlink()
for file, text in files.items():
    (EXPECTED / file).write_text(text)
for page in PAGES:
    page.write_text(refreshed(page))
