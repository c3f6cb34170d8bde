"""Holds the largest batch that `run --simulate` finds to a real GPU.

usage: largest_batch.py find GPU...    with no GPU, stores each job's batch in largest_batch.json
       largest_batch.py check          on one of those GPUs

The check fails unless each job runs with its batch, and runs out of memory with a quarter more.
Both need torchvision, Transformers and PEFT.
"""

from __future__ import annotations

import gc
import json
import math
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import batch_jobs
import torch

HERE = Path(__file__).resolve().parent
BINARY = os.environ.get("RIDGELINE", str(HERE.parents[1] / "build/release/ridgeline"))
FOUND = HERE / "largest_batch.json"


def simulated(gpu: str, job: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        script = [sys.executable, batch_jobs.__file__, job, "--batch", "8"]
        command = [BINARY, "run", "--simulate", gpu, "--json", "--output", folder, "--", *script]
        report: dict[str, Any] = json.loads(subprocess.check_output(command))
    return report


def find(gpus: list[str]) -> None:
    found = json.loads(FOUND.read_text()) if FOUND.exists() else {}
    for gpu in gpus:
        for job in batch_jobs.JOBS:
            report = simulated(gpu, job)
            found.setdefault(report["device_name"], {})[job] = {
                "batch": round(report["simulation"]["largest_batch"]),
                "peak_mib": round(report["simulation"]["largest_batch_peak_mib"]),
            }
            FOUND.write_text(json.dumps(found, indent=2) + "\n")


def peak_mib(job: Callable[[int], None], batch: int) -> float | None:
    """None if it runs out of memory."""
    gc.collect()
    torch._C._cuda_clearCublasWorkspaces()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    try:
        job(batch)
        torch.cuda.synchronize()
    except torch.OutOfMemoryError:
        return None
    return torch.cuda.max_memory_allocated() / 2**20


def check() -> bool:
    found, gpu = json.loads(FOUND.read_text()), torch.cuda.get_device_name()
    if gpu not in found:
        sys.exit(f"{FOUND} has no batches for {gpu}. Run `find` for it first.")
    print(f"{gpu}\n\n| Job | Batch | Simulated peak | Real peak | A quarter more |")
    print("|---|--:|--:|--:|---|")
    holds = True
    for name, job in batch_jobs.JOBS.items():
        batch, simulated_mib = found[gpu][name]["batch"], found[gpu][name]["peak_mib"]
        real_mib, larger_mib = peak_mib(job, batch), peak_mib(job, math.ceil(1.25 * batch))
        real, larger = (
            "out of memory" if mib is None else f"{mib:,.0f} MiB" for mib in (real_mib, larger_mib)
        )
        print(f"| {name} | {batch} | {simulated_mib:,} MiB | {real} | {larger} |", flush=True)
        holds &= real_mib is not None and larger_mib is None
    return holds


if __name__ == "__main__":
    if sys.argv[1:] == ["check"]:
        sys.exit(not check())
    if sys.argv[1:2] != ["find"] or len(sys.argv) < 3:
        sys.exit(__doc__)
    find(sys.argv[2:])
