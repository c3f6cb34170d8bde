"""The collector's cost on launch-bound BERT, beside torch.profiler's GPU-only mode. Needs a GPU.

Hosts are noisy, so short runs of each alternate. Each is a fresh fork that has not touched CUDA,
since CUPTI cannot change hands within a process. Run it as:

    ridgeline run --recorder cupti -- python bench/recording/overhead.py
"""

from __future__ import annotations

import multiprocessing
import os
import statistics
import sys
import time
from pathlib import Path
from typing import Any

os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # keeps this process safe to fork

import torch
from transformers import BertConfig, BertModel

ROUNDS = int(os.environ.get("ROUNDS", "12"))
WINDOWS, STEPS = 10, 10
SET_UP_STEPS = 10


def measure(mode: str, model: Any, results: Any) -> None:
    if mode != "collector":
        del os.environ["CUDA_INJECTION64_PATH"], os.environ["NVTX_INJECTION64_PATH"]
    model, tokens = model.cuda(), torch.zeros(1, 128, dtype=torch.long).cuda()
    profiler = torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA])

    def step_ms(steps: int) -> float:
        start_s = time.perf_counter()
        with torch.no_grad():
            for _ in range(steps):
                model(tokens)
        torch.cuda.synchronize()
        return 1e3 * (time.perf_counter() - start_s) / steps

    # The collector sees the whole process, so the profiler must too, for the counts to compare.
    if mode == "profiler":
        profiler.start()
    step_ms(SET_UP_STEPS)
    median_ms = statistics.median(step_ms(STEPS) for _ in range(WINDOWS))
    kernels = 0
    if mode == "profiler":
        profiler.stop()
        events = profiler.profiler.kineto_results.events()
        on_gpu = (e for e in events if e.device_type() == torch.autograd.DeviceType.CUDA)
        kernels = sum(not e.name().startswith("Mem") for e in on_gpu)
    if mode == "collector":
        time.sleep(0.7)  # a fork leaves without running exit handlers: let the collector flush
    results.put((median_ms, kernels))


def main() -> None:
    model = BertModel(BertConfig()).bfloat16().eval()
    context = multiprocessing.get_context("fork")
    times_ms: dict[str, list[float]] = {"alone": [], "collector": [], "profiler": []}
    profiler_kernels = set()
    for _ in range(ROUNDS):
        for mode, times in times_ms.items():
            results = context.SimpleQueue()
            process = context.Process(target=measure, args=(mode, model, results))
            process.start()
            process.join()
            if process.exitcode != 0:
                sys.exit(f"the {mode} run failed")
            step_ms, kernels = results.get()
            times.append(step_ms)
            profiler_kernels.add(kernels)

    for mode, times in times_ms.items():
        ratios = [ms / alone for ms, alone in zip(times, times_ms["alone"], strict=True)]
        print(
            f"{mode:10} {statistics.median(times):.3f} ms, {statistics.median(ratios):.3f}x", times
        )
    spool = Path(os.environ["RIDGELINE_SPOOL"]).glob("*.trace")
    counts = {path.read_text().count('"cat":"kernel"') for path in spool}
    print("kernels: collector", sorted(counts), "profiler", sorted(profiler_kernels - {0}))


if __name__ == "__main__":
    main()
