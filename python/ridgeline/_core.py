"""Calls the C++ library, without the GIL. bindings.cpp has the calls, and wire.h their format."""

from __future__ import annotations

import ctypes
import numbers
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any


class Error(Exception):
    """Input or options that cannot be used."""

    __module__ = "ridgeline"


_EXCEPTIONS = {"error": Error, "mismatch": TypeError, "no memory": MemoryError}

_call = ctypes.CDLL(str(Path(__file__).with_name("libridgeline_python.so"))).ridgeline_call
_call.argtypes = ctypes.c_char_p, ctypes.c_char_p, ctypes.POINTER(ctypes.c_size_t)
_call.restype = ctypes.POINTER(ctypes.c_char)


def _encode(value: Any) -> bytes:
    if getattr(value, "ndim", None) == 0:  # a scalar of NumPy's or PyTorch's
        value = value.item()
    if value is None:
        kind, body = b"n", b""
    elif isinstance(value, bool):
        kind, body = b"b", b"%d" % value
    elif isinstance(value, numbers.Integral):
        kind, body = b"i", b"%d" % int(value)
    elif isinstance(value, numbers.Real):
        kind, body = b"f", b"%a" % float(value)
    elif isinstance(value, str | bytes | os.PathLike):
        kind, body = b"s", os.fsencode(value)
    elif isinstance(value, Iterable):
        items = value.items() if isinstance(value, Mapping) else value
        kind, body = b"l", b"".join(map(_encode, items))
    else:
        kind, body = b"?", b""  # which the library refuses, naming the keyword
    return b"%b%d:%b" % (kind, len(body), body)


def _decode(message: bytes, read_text: Callable[[bytes], Any]) -> Iterator[Any]:
    start = 0
    while start < len(message):
        colon = message.index(b":", start)
        end = colon + 1 + int(message[start + 1 : colon])
        kind, body = chr(message[start]), message[colon + 1 : end]
        if kind == "l":
            yield list(_decode(body, read_text))
        else:
            yield read_text(body) if kind == "s" else None
        start = end


def _text(body: bytes) -> str:
    return body.decode(errors="replace")


def _refusal(keyword: str, known: list[str], arguments: Iterable[Any]) -> str:
    if keyword not in known:
        return f"unexpected argument {keyword!r}; there are {', '.join(known)}"
    given = next(each for each in arguments if isinstance(each, dict) and keyword in each)
    return f"{keyword} cannot be {given[keyword]!r}; give one value, as its flag takes"


def call(name: str, *arguments: Any, read_text: Callable[[bytes], Any] = _text) -> Any:
    """`read_text` is for a result whose strings are not prose, such as paths."""
    message = b"".join(map(_encode, arguments))
    size = ctypes.c_size_t(len(message))
    reply = _call(name.encode(), message, size)[: size.value]
    outcome = next(_decode(reply, _text))
    _, result = _decode(reply, read_text if outcome == "ok" else _text)
    if outcome == "bad keyword":
        raise TypeError(_refusal(result[0], result[1], arguments))
    if outcome != "ok":
        raise _EXCEPTIONS.get(outcome, RuntimeError)(result)
    return result
