"""What watching costs a launch-bound job, and whether `attach` and a hang in NCCL work on a GPU.

    ridgeline run --hang-after 1 -- python bench/recording/watching.py ridgeline

It takes about 35 s. One GPU holds only one NCCL rank, whose waits `run` would not time, so this
times them itself. Short stretches with and without that come in random order.
"""

from __future__ import annotations

import importlib
import os
import random
import statistics
import subprocess
import sys
import time
import timeit

import torch
import torch.distributed as dist

TIMED_S, STRETCH_STEPS, STALL_S = 18, 2, 6
STALL_SHARE = 0.5
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def main(ridgeline: str) -> None:
    pulse, step_log, waits, patches = (
        importlib.import_module(f"_ridgeline_hooks.{name}")
        for name in ("observe.pulse", "observe.step_log", "observe.waits", "core.patches")
    )
    backend = "nccl" if DEVICE == "cuda" else "gloo"
    dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)
    layer = torch.nn.TransformerEncoderLayer(64, 4, 128, batch_first=True)
    model = torch.nn.parallel.DistributedDataParallel(
        torch.nn.TransformerEncoder(layer, 2).to(DEVICE)
    )
    optimizer, batch = torch.optim.AdamW(model.parameters()), torch.randn(8, 16, 64, device=DEVICE)
    timing, timer = patches.Patches(), waits.Waits(lambda _: None)
    timer.watch(timing, has_nccl=backend == "nccl")
    log, beating = step_log.StepLog(timer, timing), pulse.watch._pulse

    def step() -> None:
        optimizer.zero_grad()
        loss = model(batch).square().mean()
        loss.backward()
        optimizer.step()
        dist.all_reduce(loss.detach())

    def stretch_s(is_watched: bool) -> float:
        timing.resume() if is_watched else timing.suspend()
        start_s = time.perf_counter()
        for _ in range(STRETCH_STEPS):
            if is_watched:
                log.step(beating.steps, 0, times_next=True)
            step()
        if is_watched:
            log.step(beating.steps, 0, times_next=False)
        return time.perf_counter() - start_s

    for _ in range(60):
        step()
    pairs: list[tuple[float, float]] = []
    end_s = time.perf_counter() + TIMED_S
    while time.perf_counter() < end_s:
        times_s = {
            is_watched: stretch_s(is_watched) for is_watched in random.sample([False, True], 2)
        }
        pairs.append((times_s[False], times_s[True]))
    # A stall of the host falls on either side, and is far longer than a timed step.
    usual_s = statistics.median(alone_s for alone_s, _ in pairs)
    costs = [(watched - alone) / usual_s for alone, watched in pairs]
    costs = [cost for cost in costs if abs(cost) < STALL_SHARE]
    error = 2 * statistics.stdev(costs) / len(costs) ** 0.5
    beat_s = timeit.timeit(beating._beat, number=20) / 20
    print(
        f"{1e3 * usual_s / STRETCH_STEPS:.2f} ms a step. Timing the waits costs "
        f"{statistics.fmean(costs):.2%} +- {error:.2%} ({len(costs)} of {len(pairs)} pairs), "
        f"and the pulse at most {beat_s / pulse.BEAT_S:.2%}."
    )
    print("its last timed step:", log.take_lines(0, 1).splitlines()[-1], flush=True)

    attach = subprocess.Popen([ridgeline, "attach", str(os.getpid()), "--seconds", "1"])
    while attach.poll() is None:
        step()
    if DEVICE == "cuda":
        print("Now the GPU stalls, which `run` should report and then take back.", flush=True)
        torch.cuda._sleep(int(STALL_S * 2e9))
        dist.all_reduce(batch)
        torch.cuda.synchronize()
        for _ in range(300):
            step()
    dist.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1])
