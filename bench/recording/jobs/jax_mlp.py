"""A JAX training loop. Prints its step, timed plainly."""

from __future__ import annotations

import sys
import time
from typing import Any

import jax
from jax import numpy

STEPS = int(sys.argv[1])


def loss(weights: list[Any], x: Any) -> Any:
    for weight in weights:
        x = numpy.tanh(x @ weight)
    return (x**2).mean()


def update(weights: list[Any], x: Any) -> list[Any]:
    return [w - 1e-3 * g for w, g in zip(weights, jax.grad(loss)(weights, x), strict=True)]


step = jax.jit(update)
weights = [jax.random.normal(jax.random.key(i), (1024, 1024)) / 32 for i in range(6)]
x = jax.random.normal(jax.random.key(9), (32768, 1024))
for _ in range(2):  # the first half warms up
    start_s = time.perf_counter()
    for _ in range(STEPS // 2):
        weights = step(weights, x)
    jax.block_until_ready(weights)
print(f"step_ms {1e3 * (time.perf_counter() - start_s) / (STEPS // 2):.3f}")
