"""What the run profile costs a launch-bound job. Needs a GPU, and ridgeline's hooks on the path:

    PYTHONPATH=python/ridgeline python bench/recording/run_profile_overhead.py

Hosts drift, so short stretches with and without it alternate in one process. A detailed trace is
taken half way, as `run` takes one before its run profile begins.
"""

from __future__ import annotations

import statistics
import tempfile
import time

import torch
from hooks.observe.loaders import Loaders
from hooks.observe.run_profile import RunProfile
from hooks.observe.steps import StepFinder
from hooks.observe.window import Window

ROUNDS, STEPS = 20, 20
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def main() -> None:
    layer = torch.nn.TransformerEncoderLayer(64, 4, 128, batch_first=True)
    model = torch.nn.TransformerEncoder(layer, 2).to(DEVICE)
    optimizer, batch = torch.optim.AdamW(model.parameters()), torch.randn(8, 16, 64, device=DEVICE)
    stem = tempfile.mkdtemp() + "/job"
    window = Window(stem, False, lambda: None)

    def step() -> None:
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()

    def step_ms(keeps_run_profile: bool) -> float:
        finder = StepFinder(lambda: None, lambda: None)
        run_profile = RunProfile(stem, finder, Loaders(stem), window) if keeps_run_profile else None
        start_s = time.perf_counter()
        for number in range(STEPS):
            step()
            if run_profile:
                run_profile.step(number)
        elapsed_s = time.perf_counter() - start_s
        if run_profile:
            run_profile.close()
        return 1e3 * elapsed_s / STEPS

    def compare(when: str) -> None:
        pairs = [(step_ms(False), step_ms(True)) for _ in range(ROUNDS)]
        alone_ms = statistics.median(alone for alone, _ in pairs)
        ratio = statistics.median(kept / alone for alone, kept in pairs)
        print(f"{when} a trace: {alone_ms:.3f} ms alone, {ratio:.3f}x with the run profile")

    step_ms(False)
    compare("before")
    for _ in window.profile(3):
        step()
    compare("after")


if __name__ == "__main__":
    main()
