"""An ordinary training script, which prints its ms a step: as it is, and reading each loss.

usage: train_small.py plain|one-graph|reduce-overhead MODEL...
"""

from __future__ import annotations

import json
import sys
import time
from collections.abc import Callable
from statistics import median

import torch
import torch.nn.functional as F
from small_models import TASKS

Step = Callable[[], torch.Tensor]
WARM_UP_STEPS = 150  # past the steps that `run` records
TIMED_STEPS = 20


def make_step(way: str, name: str) -> Step:
    model, inputs, labels = (part.cuda() for part in TASKS[name]())
    options = {"fused": True, "capturable": True} if way == "one-graph" else {}
    optimizer = torch.optim.Adam(model.parameters(), 1e-4, **options)
    if way == "reduce-overhead":
        model = torch.compile(model, mode=way)

    def step() -> torch.Tensor:
        optimizer.zero_grad()
        loss = F.cross_entropy(model(inputs), labels)
        loss.backward()
        optimizer.step()
        return loss.detach()

    return in_one_graph(step) if way == "one-graph" else step


def in_one_graph(step: Step) -> Step:
    """Unchecked: none of the step's Python runs again."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        step()
    with torch.cuda.graph(graph, stream=stream):
        loss = step()

    def replay() -> torch.Tensor:
        graph.replay()
        return loss

    replay.step = step  # type: ignore[attr-defined]  # which keeps the model alive
    return replay


def step_ms(step: Callable[[], object]) -> float:
    def mean_ms(count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            step()
        torch.cuda.synchronize()
        return (time.perf_counter() - start) / count * 1e3

    mean_ms(WARM_UP_STEPS)
    return round(median(mean_ms(TIMED_STEPS) for _ in range(5)), 3)


def measure(way: str, name: str) -> list[float]:
    step = make_step(way, name)
    return [step_ms(step), step_ms(lambda: step().item())]


if __name__ == "__main__":
    torch.backends.cuda.matmul.allow_tf32 = True
    for name in sys.argv[2:]:
        print(json.dumps({name: measure(sys.argv[1], name)}), flush=True)
