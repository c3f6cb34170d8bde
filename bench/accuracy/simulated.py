"""Simulates each job in a folder of measured jobs, and stores the predictions beside the truth.

    python bench/accuracy/simulated.py RIDGELINE FOLDER

It writes FOLDER/simulated.jsonl, which bench/figures.py reads. It needs the packages of jobs.py,
and no GPU. Variants that compile or capture are left out: a simulation gives the peak of eager
code, and refuses CUDA graphs. So are those that time a loader, which runs at this machine's speed.
"""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

MIN_BUSY_SHARE = 0.85  # of the measured step, for the GPU to be its limit
STEPS = 100


def is_plain(options: dict[str, Any]) -> bool:
    return not (options["compile"] or options["graphs"] or options["feed"].startswith("loader"))


def simulate(ridgeline: str, truth: dict[str, Any]) -> dict[str, Any]:
    job, variant = truth["job"], truth["variant"]
    script = (
        f"import jobs\nstep = jobs.make_step({job!r}, {variant!r})\nfor _ in range({STEPS}): step()"
    )
    with tempfile.TemporaryDirectory() as folder:
        command = [ridgeline, "run", "--simulate", "H100", "--quick", "--json", "--output", folder]
        command += ["--", sys.executable, "-c", script]
        report = json.loads(subprocess.check_output(command, cwd=Path(__file__).parent))
    return {
        "job": job,
        "variant": variant,
        "gpu_bound": truth["gpu_busy_ms"] >= MIN_BUSY_SHARE * truth["step_ms"],
        "step_ms": round(report["step"]["real_ms"], 3),
        "measured_step_ms": truth["step_ms"],
        "peak_mib": round(report["memory"]["peak_mib"], 1),
        "measured_peak_mib": truth["peak_memory_mib"],
    }


def main() -> None:
    ridgeline, folder = (Path(word).resolve() for word in sys.argv[1:])
    truths = map(json.loads, (folder / "truth.jsonl").read_text().splitlines())
    rows = [simulate(str(ridgeline), truth) for truth in truths if is_plain(truth["options"])]
    (folder / "simulated.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))


if __name__ == "__main__":
    main()
