"""Holds the cured recipes against PyTorch's kernels and the probed bandwidth. Needs a GPU.

ridgeline recipes --all --json > recipes.json
python bench/recipes/peers.py recipes.json card.toml    # card.toml is what the probe wrote
"""

from __future__ import annotations

import argparse
import json
import statistics
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import tomllib
import torch

Work = Callable[[], object]


def gpu_us(launches: int, work: Work) -> float:
    start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    for _ in range(launches):
        work()
    stop.record()
    stop.synchronize()
    return 1e3 * start.elapsed_time(stop) / launches


def median_us(work: Work) -> float:
    """As the recipes time themselves: the median of seven runs of about 2 ms of launches."""
    gpu_us(3, work)
    launches = min(max(int(2e3 / gpu_us(1, work)), 1), 20)
    return statistics.median(gpu_us(launches, work) for _ in range(7))


def uniform(*shape: int) -> torch.Tensor:
    """The recipes' distribution, as the data decides how much power a product draws."""
    return torch.randint(-1024, 1024, shape, device="cuda").half() / 1024


def matrix_product() -> tuple[str, int, Work]:
    side = 4096
    a, b, out = (uniform(side, side) for _ in range(3))
    return "torch.mm", 2 * side**3, partial(torch.mm, a, b.t(), out=out)


def attention() -> tuple[str, int, Work]:
    heads, length, head_size = 16, 4096, 128
    q, k, v = (uniform(1, heads, length, head_size) for _ in range(3))
    work = partial(torch.nn.functional.scaled_dot_product_attention, 8 * q, k, v)
    return "scaled_dot_product_attention", 4 * heads * length**2 * head_size, work


PEERS = {"tensor-cores": matrix_product, "fused-attention": attention}


def compare(recipe: dict[str, Any], copy_gb_s: float) -> str | None:
    """One line for a recipe, or None if it has nothing to be held against."""
    after_us = recipe.get("after_us")
    if not after_us:
        return f"not timed: {recipe.get('error') or recipe.get('skipped')}"
    if recipe["name"] in PEERS:
        peer, flop, work = PEERS[recipe["name"]]()
        if abs(recipe["flop"] / flop - 1) > 1e-3:
            raise SystemExit(f"{recipe['name']} no longer has the shape that is timed here")
        ours, theirs = (flop / us / 1e6 for us in (after_us, median_us(work)))
        return f"{ours / theirs:6.1%} of {peer} ({ours:.0f} and {theirs:.0f} TFLOP/s)"
    if recipe.get("bytes"):
        gb_s = recipe["bytes"] / after_us / 1e3
        return f"{gb_s / copy_gb_s:6.1%} of the probed copy ({gb_s:.0f} and {copy_gb_s:.0f} GB/s)"
    return None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("recipes", type=Path, help="the output of `ridgeline recipes --all --json`")
    parser.add_argument("probe", type=Path, help="the description that `ridgeline probe` wrote")
    arguments = parser.parse_args()
    copy_gb_s = tomllib.loads(arguments.probe.read_text())["measured"]["hbm_copy_gb_s"]
    for recipe in json.loads(arguments.recipes.read_text())["recipes"]:
        if line := compare(recipe, copy_gb_s):
            print(f"{recipe['name']:<18} {line}")


if __name__ == "__main__":
    main()
