"""The global random generators of Python, NumPy and PyTorch."""

from __future__ import annotations

import contextlib
import ctypes
import pickle
import random
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch

from ..core.state import gpus


class Generator(NamedTuple):
    source: Any
    get: Callable[[], bytes]
    put: Callable[[bytes], Any]
    seed: Callable[[int], Any]
    draw: Callable[[], Any]


def _bytes_of(state: torch.Tensor) -> bytes:
    return ctypes.string_at(state.data_ptr(), state.nbytes)


def _of_torch(source: torch.Generator) -> Generator:
    return Generator(
        source,
        lambda: _bytes_of(source.get_state()),
        lambda state: source.set_state(torch.frombuffer(bytearray(state), dtype=torch.uint8)),
        source.manual_seed,
        lambda: torch.rand((), generator=source, device=source.device),
    )


def _pickled(source: Any, get: Any, put: Any) -> Generator:
    return Generator(
        source,
        lambda: pickle.dumps(get()),
        lambda state: put(pickle.loads(state)),
        source.seed,
        source.random,
    )


def on_host() -> dict[str, Generator]:
    python: Any = random.random.__self__  # type: ignore[attr-defined]
    found = {
        "torch": _of_torch(torch.default_generator),
        "python": _pickled(python, python.getstate, python.setstate),
    }
    if module := sys.modules.get("numpy.random"):
        numpy = module.mtrand._rand
        found["numpy"] = _pickled(numpy, numpy.get_state, numpy.set_state)
    return found


def everywhere() -> dict[str, Generator]:
    on_gpus = {str(gpu): _of_torch(torch.cuda.default_generators[gpu.index]) for gpu in gpus()}
    return {**on_host(), **on_gpus}


class States:
    """The generators as they are now."""

    def __init__(self, generators: dict[str, Generator]) -> None:
        self._generators = generators
        self.saved = {name: generator.get() for name, generator in generators.items()}

    def drawn_from(self) -> list[str]:
        return [name for name, state in self.saved.items() if self._generators[name].get() != state]

    def restore(self) -> None:
        for name in self.drawn_from():
            self._generators[name].put(self.saved[name])


@contextlib.contextmanager
def rewinding(generators: dict[str, Generator]) -> Iterator[States]:
    states = States(generators)
    try:
        yield states
    finally:
        states.restore()
