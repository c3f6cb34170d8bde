"""Holds the cache model's HBM traffic against ncu's, over one real step.

    python bench/hardware/cache_traffic.py RIDGELINE FOLDER [JOB...]

What FOLDER lacks is recorded first, which needs a GPU and ncu.

Both counters fit one pass, so ncu replays nothing, and with no flush each kernel meets the cache
that the one before left.
"""

from __future__ import annotations

import csv
import json
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

JOBS = ("mlp-train", "encoder-infer", "encoder-train", "convnet-train")
NCU = [
    *("ncu", "--csv", "--print-units", "base", "--profile-from-start", "off"),
    *("--cache-control", "none", "--clock-control", "none"),
    *("--metrics", "dram__bytes_read.sum,dram__bytes_write.sum"),
]


def make_step(job: str) -> Callable[[], None]:
    import torch
    from torch import nn

    shape: tuple[int, ...] = (8, 256, 1024)
    if job == "mlp-train":
        model = nn.Sequential(
            *(part for _ in range(6) for part in (nn.Linear(1024, 1024), nn.GELU()))
        )
    elif job == "convnet-train":
        shape = (32, 64, 56, 56)
        model = nn.Sequential()
        for given, made in ((64, 64), (64, 64), (64, 128), (128, 128)):
            model.extend([nn.Conv2d(given, made, 3, padding=1), nn.BatchNorm2d(made), nn.ReLU()])
        model.to(memory_format=torch.channels_last)
    else:
        layer = nn.TransformerEncoderLayer(1024, 16, 4096, dropout=0, batch_first=True)
        model = nn.TransformerEncoder(layer, 6)
    model.to("cuda", torch.bfloat16)
    batch = torch.randn(shape, device="cuda", dtype=torch.bfloat16)
    if batch.dim() == 4:
        batch = batch.to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True) if "train" in job else None

    def step() -> None:
        with torch.set_grad_enabled(optimizer is not None):
            loss = model(batch).square().mean()
        if optimizer is not None:
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()

    return step


def run_job(job: str, steps: int) -> None:
    import torch

    step = make_step(job)
    for _ in range(steps):
        step()
    torch.cuda.profiler.start()
    step()
    torch.cuda.profiler.stop()


def record(ridgeline: str, folder: Path, job: str) -> None:
    command = [sys.executable, __file__, "--job", job]
    run = [ridgeline, "run", "--stop", "--tensors", "--output", str(folder / job), "--"]
    subprocess.run([*run, *command, "100000"], check=True, stdout=subprocess.DEVNULL)
    subprocess.run([*NCU, "--log-file", str(folder / f"{job}.csv"), *command, "5"], check=True)


def compare(ridgeline: str, folder: Path, job: str) -> None:
    ask = [ridgeline, "whatif", str(folder / job), "--set", "l2_policy=lru", "--json"]
    modelled = json.loads(subprocess.check_output(ask))["cache_after"]["hbm_bytes"]
    rows = csv.reader((folder / f"{job}.csv").read_text().splitlines())
    counted = sum(float(r[-1].replace(",", "")) for r in rows if r[-2:-1] == ["byte"])
    print(f"{job}: model {modelled:.4g} bytes, ncu {counted:.4g}, {modelled / counted - 1:+.0%}")


if __name__ == "__main__":
    if sys.argv[1] == "--job":
        run_job(sys.argv[2], int(sys.argv[3]))
    else:
        for name in sys.argv[3:] or JOBS:
            if not Path(sys.argv[2], f"{name}.csv").exists():
                record(sys.argv[1], Path(sys.argv[2]), name)
            compare(sys.argv[1], Path(sys.argv[2]), name)
