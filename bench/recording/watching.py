"""What watching costs a launch-bound job, and whether `attach` and a hang in NCCL work on a GPU.

    ridgeline run --hang-after 1 -- python bench/recording/watching.py ridgeline

It takes about 25 s. One GPU holds only one NCCL rank, whose waits `run` would not time, so this
times them itself. Short stretches with and without that, and with an extra pulse, alternate.
"""

from __future__ import annotations

import importlib
import os
import statistics
import subprocess
import sys
import time

import torch
import torch.distributed as dist

ROUNDS, STRETCH_S, STALL_S = 14, 0.2, 6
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

    def step_ms(is_watched: bool) -> float:
        timing.resume() if is_watched else timing.suspend()
        steps, start_s = 0, time.perf_counter()
        while time.perf_counter() < start_s + STRETCH_S:
            if is_watched:
                log.step(beating.steps, 0, times_next=True)
            step()
            steps += 1
        if is_watched:
            log.step(beating.steps, 0, times_next=False)
            beating._beat()
        return 1e3 * (time.perf_counter() - start_s) / steps

    for _ in range(60):
        step()
    pairs = [(step_ms(False), step_ms(True)) for _ in range(ROUNDS)]
    ratios = sorted(watched / alone for alone, watched in pairs)
    print(f"{statistics.median(alone for alone, _ in pairs):.3f} ms a step alone,", end=" ")
    print(f"{statistics.median(ratios):.3f}x watched ({ratios[3]:.3f} to {ratios[-4]:.3f})")
    print("its last timed step:", log.take_lines(0, 1).splitlines()[-1], flush=True)

    attach = subprocess.Popen([ridgeline, "attach", str(os.getpid()), "--seconds", "1"])
    while attach.poll() is None:
        step()
    if DEVICE == "cuda":
        print("Now the GPU stalls, which `run` should report and then take back.", flush=True)
        torch.cuda._sleep(int(STALL_S * 2e9))
        dist.all_reduce(batch)
        torch.cuda.synchronize()
        for _ in range(6):
            step_ms(False)
    dist.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1])
