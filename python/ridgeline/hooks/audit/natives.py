"""What is known of objects that keep their state in C. Any other is opaque, and proves nothing."""

from __future__ import annotations

import array
import contextvars
import enum
import functools
import logging
import os
import pathlib
import random
import struct
import sys
import types
from typing import Any

import torch

from .cells import Native

ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes, range, slice, type(...)})

# Immutable, or the state of something other than the job's results.
_INERT_TYPES = (
    *ATOMS,
    enum.Enum,
    pathlib.PurePath,
    logging.Logger,
    logging.Handler,
    contextvars.ContextVar,
    struct.Struct,
    types.CodeType,
    types.GenericAlias,
    types.GetSetDescriptorType,
    types.MemberDescriptorType,
    types.MethodDescriptorType,
    types.WrapperDescriptorType,
    types.ClassMethodDescriptorType,
    torch._ops.OperatorBase,
    torch._ops.OpOverloadPacket,
)
_INERT_PACKAGES = {
    *("re", "regex", "_regex", "datetime", "decimal", "typing", "types", "operator", "_abc"),
    *("inspect", "pyarrow", "torch", "numpy", "pybind11_builtins", "sentencepiece", "tiktoken"),
}
_INERT_NAMES = {"_tuplegetter", "NotImplementedType", "PyCapsule", "cython_function_or_method"}
_POINTER_BYTES = struct.calcsize("P")


def package_of(kind: Any) -> str:
    return str(getattr(kind, "__module__", "")).partition(".")[0]


def is_inert(value: Any) -> bool:
    return (
        issubclass(type(value), _INERT_TYPES)
        or value is sys.stdout
        or value is sys.stderr
        or package_of(type(value)) in ("typing", "inspect")
    )


def slots_of(kind: type) -> dict[str, Any]:
    return {
        name: member
        for base in kind.__mro__
        if "__slots__" in vars(base)
        for name, member in vars(base).items()
        if isinstance(member, types.MemberDescriptorType)
    }


@functools.cache
def is_opaque(kind: type) -> bool:
    """Whether an instance has room for more than its attributes, as pickle also asks."""
    pointers = len(slots_of(kind)) + (kind.__dictoffset__ > 0) + (kind.__weakrefoffset__ > 0)
    if kind.__basicsize__ <= object.__basicsize__ + _POINTER_BYTES * pointers:
        return False
    return package_of(kind) not in _INERT_PACKAGES and kind.__name__ not in _INERT_NAMES


def _assign(buffer: Any, values: Any) -> None:
    buffer[:] = values


def native_cell(value: Any, name: str) -> Native | None:
    """For a generator, a buffer or a table, whose state can be read out."""
    kind = type(value)
    numpy_random: Any = sys.modules.get("numpy.random")
    if issubclass(kind, random.Random) and kind is not random.SystemRandom:
        return Native(value, name, random.Random.getstate, random.Random.setstate)
    if kind is torch.Generator:
        return Native(
            value,
            name,
            lambda of: bytes(of.get_state().tolist()),
            lambda of, state: of.set_state(torch.frombuffer(bytearray(state), dtype=torch.uint8)),
        )
    if numpy_random and issubclass(kind, numpy_random.RandomState):
        return Native(value, name, lambda of: of.get_state(legacy=False), kind.set_state)
    if numpy_random and issubclass(kind, (numpy_random.Generator, numpy_random.BitGenerator)):
        bits = getattr(value, "bit_generator", value)
        return Native(bits, name, lambda of: of.state, lambda of, to: setattr(of, "state", to))
    if kind in (bytearray, array.array):
        return Native(value, name, lambda of: of, _assign)
    if value is os.environ:
        return Native(value, "the environment", lambda of: vars(of)["_data"])
    if package_of(kind) == "tokenizers" and kind.__name__ == "Tokenizer":
        return Native(value, name, lambda of: (of.padding, of.truncation, of.get_vocab_size()))
    if is_table(value) or (package_of(kind) == "PIL" and hasattr(kind, "tobytes")):
        return Native(value, name, lambda of: of)
    return None


def is_table(value: Any) -> bool:
    pandas: Any = sys.modules.get("pandas")
    return pandas is not None and issubclass(type(value), (pandas.DataFrame, pandas.Series))
