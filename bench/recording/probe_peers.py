"""Holds a probe's description against PyTorch's copy and cuBLAS's best bf16 rate. Needs a GPU."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import tomllib
import torch


def min_seconds(work: Callable[[], object]) -> float:
    """The best of several bursts from a rested card."""
    times_ms = []
    for _ in range(10):
        time.sleep(0.05)
        start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        work()
        start.record()
        work()
        work()
        stop.record()
        stop.synchronize()
        times_ms.append(start.elapsed_time(stop) / 2)
    return min(times_ms) / 1e3


def bf16_tflops(m: int, n: int, k: int) -> float:
    a, b = (torch.randn(rows, k, device="cuda", dtype=torch.bfloat16) for rows in (m, n))
    return 2 * m * n * k / min_seconds(partial(torch.mm, a, b.t())) / 1e12


def main() -> None:
    measured = tomllib.loads(Path(sys.argv[1]).read_text())["measured"]
    source = torch.randn(2**30, device="cuda")
    copy_s = min_seconds(partial(torch.empty_like(source).copy_, source))
    shapes = [(4096, 4096, 4096), (8192, 8192, 8192), (4224, 8192, 8192), (16384, 8192, 4096)]
    peers = {
        "hbm_copy_gb_s": 2 * source.nbytes / copy_s / 1e9,
        "bf16_tensor_burst_tflops": max(bf16_tflops(*shape) for shape in shapes),
    }
    for key, peer in peers.items():
        print(f"{key}: probe {measured[key]:.0f}, PyTorch {peer:.0f}, {measured[key] / peer:.3f}x")


if __name__ == "__main__":
    main()
