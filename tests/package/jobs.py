"""Runs a script as a job. JOB_PYTHON chooses its interpreter, which needs no ridgeline."""

import gzip
import json
import os
import subprocess
import sys
from pathlib import Path

RIDGELINE = os.environ.get("RIDGELINE", Path(sys.executable).parent / "ridgeline")
PYTHON = os.environ.get("JOB_PYTHON", sys.executable)
JOBS = Path(__file__).resolve().parents[2] / "bench/recording/jobs"

SET_UP = """
import copy, time, torch
from torch import nn
torch.manual_seed(0)
torch.set_num_threads(1)
model = nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 1))
x = torch.randn(4, 8)
"""


def torch_release():
    """The job's, such as (2, 4)."""
    script = "import importlib.metadata; print(importlib.metadata.version('torch'))"
    version = subprocess.check_output([PYTHON, "-c", script], text=True)
    return tuple(map(int, version.split(".")[:2]))


def run(folder, *words, script=None, output="out", **options):
    if script:
        (folder / "job.py").write_text(SET_UP + script)
    command = [RIDGELINE, "run", "--output", output, *map(str, words)]
    return subprocess.run(
        command, cwd=folder, capture_output=True, text=True, timeout=300, **options
    )


def run_script(folder, script, *flags, **options):
    """The job must end well."""
    done = run(folder, *flags, "--", PYTHON, "job.py", script=script, **options)
    assert done.returncode == 0, done.stderr
    return done


def report(folder, *flags):
    command = [RIDGELINE, "report", folder / "out", "--json", *flags]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)


def recording(folder):
    return json.loads(gzip.decompress(next((folder / "out").glob("*.gz")).read_bytes()))


def calls_in(folder, annotation):
    """In a step. Slow steps are profiled fewer times."""
    result = report(folder)
    assert result["step"]["measured"]
    rows = [row for row in result["annotations"] if row["name"].startswith(annotation)]
    return sum(row["calls"] for row in rows) / result["step"]["count"]
