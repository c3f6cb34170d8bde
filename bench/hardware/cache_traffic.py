"""Holds the cache model's HBM traffic against ncu's, over one real step. It needs a GPU and ncu.

    python bench/hardware/cache_traffic.py RIDGELINE

Both counters fit one pass, so ncu replays nothing, and with no flush each kernel meets the cache
that the one before left.
"""

from __future__ import annotations

import csv
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable

JOBS = ("mlp-train", "encoder-infer", "encoder-train")
NCU = [
    *("ncu", "--csv", "--print-units", "base", "--profile-from-start", "off"),
    *("--cache-control", "none", "--clock-control", "none"),
    *("--metrics", "dram__bytes_read.sum,dram__bytes_write.sum"),
]


def make_step(job: str) -> Callable[[], None]:
    import torch
    from torch import nn

    if job == "mlp-train":
        model = nn.Sequential(
            *(part for _ in range(6) for part in (nn.Linear(1024, 1024), nn.GELU()))
        )
    else:
        layer = nn.TransformerEncoderLayer(1024, 16, 4096, dropout=0, batch_first=True)
        model = nn.TransformerEncoder(layer, 6)
    model.to("cuda", torch.bfloat16)
    batch = torch.randn(8, 256, 1024, device="cuda", dtype=torch.bfloat16)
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


def compare(ridgeline: str, job: str) -> None:
    command = [sys.executable, __file__, "--job", job]
    with tempfile.TemporaryDirectory() as folder:
        record = [ridgeline, "run", "--stop", "--tensors", "--output", f"{folder}/out", "--"]
        subprocess.run([*record, *command, "100000"], check=True, capture_output=True)
        ask = [ridgeline, "whatif", f"{folder}/out", "--set", "l2_policy=lru", "--json"]
        modelled = json.loads(subprocess.check_output(ask))["cache_after"]["hbm_bytes"]
    rows = csv.reader(subprocess.check_output([*NCU, *command, "5"], text=True).splitlines())
    counted = sum(float(r[-1].replace(",", "")) for r in rows if r[-2:-1] == ["byte"])
    print(f"{job}: model {modelled:.4g} bytes, ncu {counted:.4g}, {modelled / counted - 1:+.0%}")


if __name__ == "__main__":
    if sys.argv[1] == "--job":
        run_job(sys.argv[2], int(sys.argv[3]))
    else:
        for name in JOBS:
            compare(sys.argv[1], name)
