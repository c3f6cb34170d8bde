"""Holds Dynamo to guards that cover all that the traced code has read."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@functools.cache
def _shortcuts() -> list[tuple[Any, str]]:
    """Settings that trade safety for speed, and that this release of PyTorch has."""
    from torch._dynamo import config as dynamo
    from torch._functorch import config as autograd

    settings = [
        (dynamo, "skip_nnmodule_hook_guards"),  # misses a hook that is added late
        (dynamo, "skip_tensor_guards_with_matching_dict_tags"),  # misses a layer that is unfrozen
        (dynamo, "skip_guards_on_constant_func_defaults"),
        (autograd, "donated_buffer"),  # makes `retain_graph` fail
    ]
    return [(config, name) for config, name in settings if hasattr(config, name)]


@contextmanager
def without_shortcuts() -> Iterator[None]:
    taken = [(config, name) for config, name in _shortcuts() if getattr(config, name)]
    for config, name in taken:
        setattr(config, name, False)
    try:
        yield
    finally:
        for config, name in taken:
            setattr(config, name, True)
