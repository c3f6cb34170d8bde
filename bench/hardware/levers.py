"""Prints what each description in examples/hardware does to the time and energy of some traces."""

from __future__ import annotations

import json
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def predict(job: list[str], gpu: str) -> dict[str, float]:
    command = [str(ROOT / "build/release/ridgeline"), "whatif", *job, "--on", gpu, "--json"]
    return json.loads(subprocess.check_output(command))["after"]


if __name__ == "__main__":
    jobs = [argument.split() for argument in sys.argv[1:]]
    for path in sorted((ROOT / "examples/hardware").glob("*.toml")):
        pairs = [(predict(job, "H100-SXM"), predict(job, str(path))) for job in jobs]
        cells = [f"{b[key] / a[key] - 1:+.1%}" for a, b in pairs for key in ("step_ms", "energy_j")]
        print(f"| `{path.stem}` |", " | ".join(cells), "|")
