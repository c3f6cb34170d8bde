"""A graph freezes the Python inside a model. This notices when that would change a result."""

from __future__ import annotations

import random
import sys
from typing import Any

import torch

from ...core import state
from ...core.models import Structure

_TRUSTED_HOOKS = ("torch.", "transformers.", "peft.", "accelerate.")
_SETTINGS = (bool, int, float, str, type(None))


class Assumptions:
    """What a capture takes to stay as it is: the model's parts, tensors and settings."""

    def __init__(self, model: torch.nn.Module) -> None:
        parts = list(model.modules())
        self._structure = Structure(model)
        self._slots = [
            (table, name)
            for part in parts
            for table in (part._parameters, part._buffers, vars(part))
            for name, value in table.items()
            if isinstance(value, torch.Tensor)
        ]
        self._settings = [
            (vars(part), name)
            for part in parts
            for name, value in vars(part).items()
            if _may_be_scheduled(part, name, value)
        ]
        self._hooks = [hooks for p in parts for hooks in (p._forward_hooks, p._forward_pre_hooks)]
        self._state = self._read()

    def _read(self) -> Any:
        tensors = [table[name] for table, name in self._slots]
        return (
            [tensor.data_ptr() for tensor in tensors],
            [tensor.requires_grad for tensor in tensors],
            [table[name] for table, name in self._settings],
            sum(map(len, self._hooks)),
            state.trains,  # which ends the use of packed weights
        )

    def hold(self) -> bool:
        try:
            return self._read() == self._state and not self._structure.has_changed()
        except (AttributeError, KeyError):  # something has been taken out
            return False


def _may_be_scheduled(part: torch.nn.Module, name: str, value: Any) -> bool:
    if type(part).__module__.startswith("torch."):
        return name in ("training", "p", "momentum", "dropout")
    return name == "training" or (isinstance(value, _SETTINGS) and not name.startswith("_"))


def python_state(model: torch.nn.Module) -> Any:
    """Differs after a call that keeps something on the model, or draws from Python's generators."""

    def outline(value: Any) -> Any:
        if isinstance(value, (list, dict, set)):
            return len(value)
        return value if isinstance(value, _SETTINGS) else _Same(value)

    numpy_random: Any = sys.modules.get("numpy.random")
    drawn = numpy_random.get_state() if numpy_random else None
    return (
        [
            [outline(value) for table in (vars(part), part._buffers) for value in table.values()]
            for part in model.modules()
        ],
        random.getstate(),
        drawn and (drawn[1].tobytes(), drawn[2]),
    )


class _Same:
    """Equal only for the very same object, which it keeps from being freed and its id reused."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.value is self.value


def has_users_hooks(model: torch.nn.Module) -> bool:
    tables = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
    hooks = [hook for p in model.modules() for name in tables for hook in vars(p)[name].values()]
    owners = (getattr(getattr(hook, "func", hook), "__module__", None) or "" for hook in hooks)
    return not all(owner.startswith(_TRUSTED_HOOKS) for owner in owners)
