"""Times each variant of jobs.py with no profiler, then profiles it. Needs a GPU.

Writes traces to FOLDER/MACHINE and adds a row for each variant to FOLDER/truth.jsonl.
Variants warm up side by side, each in its own process, and are then measured one at a time.

It needs PyTorch, torchvision, timm, Transformers and zstandard. To add recordings:

    python bench/accuracy/record.py raw/MACHINE --only REGEX
    python bench/accuracy/pack.py raw FOLDER
"""

from __future__ import annotations

import argparse
import dataclasses
import importlib
import json
import multiprocessing
import os
import re
import statistics
import time
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "2")
os.environ.setdefault("OMP_NUM_THREADS", "4")
os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # keeps this process safe to fork

import jobs
import torch
from torch.profiler import ProfilerActivity

MODES: dict[str, dict[str, Any]] = {
    "shapes": {"record_shapes": True},
    "plain": {},
    "stack": {"record_shapes": True, "with_stack": True, "profile_memory": True},
    "gpu-only": {"activities": [ProfilerActivity.CUDA]},
}
IN_EVERY_MODE = {"resnet34-infer.base", "dlrm-train.base", "efficientnet-infer.base"}
WINDOW_S = 0.2
WINDOWS = 5
WARM_LIMIT_S = 300
MEASURE_LIMIT_S = 40
MEASURE_USUAL_S = 4
LAZY_IMPORTS = [  # loaded once before forking, to save each process the time
    "torch._inductor.compile_fx",
    "transformers.models.distilbert.modeling_distilbert",
    "transformers.models.llama.modeling_llama",
    "transformers.models.t5.modeling_t5",
]


def seconds_a_step(step: jobs.Step, steps: int) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(steps):
        step()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / steps


def profile(step: jobs.Step, mode: str) -> torch.profiler.profile:
    settings = {"activities": [ProfilerActivity.CPU, ProfilerActivity.CUDA], **MODES[mode]}
    schedule = torch.profiler.schedule(wait=0, warmup=2, active=3, repeat=1)
    with torch.profiler.profile(schedule=schedule, **settings) as profiler:
        for _ in range(5):
            step()
            profiler.step()
    return profiler


def measure(job: str, variant: str, folder: Path, turn: Connection) -> None:
    step = jobs.make_step(job, variant)
    seconds_a_step(step, 4)
    if "cuda-graphs" not in variant:
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()  # forgets what compiling and autotuning took
    turn.send("warm")
    turn.recv()
    least = 24 if "workers" in variant else 3  # past the batches that workers have queued
    seconds_a_step(step, least)
    steps = max(least, int(WINDOW_S / seconds_a_step(step, least)))
    times_ms = [1e3 * seconds_a_step(step, steps) for _ in range(WINDOWS)]
    row: dict[str, Any] = {
        "machine": folder.name,
        "job": job,
        "variant": variant,
        "gpu": torch.cuda.get_device_name(),
        "options": dataclasses.asdict(jobs.JOBS[job].options(variant)),
        "step_ms": round(statistics.median(times_ms), 4),
        "step_ms_min": round(min(times_ms), 4),
        "step_ms_max": round(max(times_ms), 4),
        "peak_memory_mib": round(torch.cuda.max_memory_allocated() / 2**20, 1),
        "traces": {},
    }
    for mode in MODES if f"{job}.{variant}" in IN_EVERY_MODE else ["shapes"]:
        name = f"{job}.{variant}{'' if mode == 'shapes' else '.' + mode}.json"
        profile(step, mode).export_chrome_trace(str(folder / name))
        row["traces"][mode] = f"{folder.name}/{name}"
    turn.send(row)


def reply(pipe: Connection, deadline_s: float) -> Any:
    try:
        return pipe.recv() if pipe.poll(max(0, deadline_s - time.monotonic())) else None
    except EOFError:
        return None


def record_group(group: list[tuple[str, str]], folder: Path, deadline_s: float) -> None:
    running = []
    for job, variant in group:
        ours, theirs = multiprocessing.Pipe()
        context = multiprocessing.get_context("fork")
        process = context.Process(target=measure, args=(job, variant, folder, theirs))
        process.start()
        theirs.close()
        running.append((f"{job}.{variant}", ours, process))
    warm_by_s = min(deadline_s - MEASURE_USUAL_S * len(group), time.monotonic() + WARM_LIMIT_S)
    for _, pipe, process in running:
        if reply(pipe, warm_by_s) is None:
            process.kill()
            process.join()
    for name, pipe, process in running:
        row = None
        if process.is_alive():
            pipe.send("go")
            row = reply(pipe, min(deadline_s, time.monotonic() + MEASURE_LIMIT_S))
        process.terminate()
        process.join()
        print(name, f"{row['step_ms']:.2f} ms" if row else "FAILED", flush=True)
        if row:
            with (folder.parent / "truth.jsonl").open("a") as truth:
                print(json.dumps(row), file=truth)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="FOLDER/MACHINE")
    parser.add_argument("--only", default="", help="a regular expression for JOB.VARIANT")
    parser.add_argument("--seconds", type=float, default=3600, help="stop after this long")
    parser.add_argument("--together", type=int, default=10, help="processes warming up at once")
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    deadline_s = time.monotonic() + args.seconds
    for module in LAZY_IMPORTS:
        importlib.import_module(module)
    runs = [(name, variant) for name, job in jobs.JOBS.items() for variant in job.variants()]
    runs = [run for run in runs if re.search(args.only, ".".join(run))]
    # Compiling is slow, so compiled variants share their groups.
    for compiled in (False, True):
        alike = [run for run in runs if ("compile" in run[1]) == compiled]
        groups = -(-len(alike) // args.together)
        for index in range(groups):
            if time.monotonic() < deadline_s:
                record_group(alike[index::groups], args.folder, deadline_s)


if __name__ == "__main__":
    main()
