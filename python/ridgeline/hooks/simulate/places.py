"""Where the job is: its modules, its lines, and the node of autograd's that is running."""

from __future__ import annotations

import itertools
import linecache
import re
import sys
import traceback
import weakref
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch

from ..core.patches import Function, lasting
from ..observe.frames import owner_of, short_path
from .source import run_script

Scope = tuple[Any, ...]  # its name, then whatever tells it from others of that name

_DECIDES = re.compile(r"\s*(if|elif|while|assert)\b")
_running: dict[FrameType, Scope] = {}
_names: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()
_calls = itertools.count()
_calling_line = ""  # of the outermost module that is running


def _name_of(module: torch.nn.Module) -> str:
    if type(module).__hash__ is None:
        return f"nn.Module: {type(module).__name__}"
    if module not in _names:
        for path, part in module.named_modules(prefix=type(module).__name__):
            _names[part] = f"nn.Module: {type(part).__name__} at {path}"
    return _names[module]


def watch_modules(before_outermost: Callable[[torch.nn.Module, Any, Any], None]) -> None:
    def noting(plain: Function) -> Function:
        def call(module: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            global _calling_line
            if not _running:
                before_outermost(module, args, kwargs)
            _calling_line = line_outside_modules()
            _running[sys._getframe()] = _name_of(module), next(_calls)
            try:
                return plain(module, *args, **kwargs)
            finally:
                del _running[sys._getframe()]

        return call

    lasting.add(torch.nn.Module, "_call_impl", noting)


def is_in_module() -> bool:
    return bool(_running)


def line_outside_modules() -> str:
    return _calling_line if _running else current_line()[0]


def frames(innermost: FrameType | None = None) -> list[Scope]:
    """The modules, the user's lines and those of each library's `forward`, the outermost first."""
    found: list[Scope] = []
    frame: FrameType | None = innermost or sys._getframe(1)
    while frame is not None and (code := frame.f_code) is not run_script.__code__:
        owner = owner_of(code.co_filename)
        if owner == "user" or (owner == "library" and (not found or code.co_name == "forward")):
            found.append((code, frame.f_lineno))
        elif owner == "hooks" and frame in _running:
            found.append(_running[frame])
        frame = frame.f_back
    return found[::-1]


def own_lines() -> tuple[tuple[str, int], ...]:
    """Of the user's functions that are running."""
    stack = traceback.walk_stack(sys._getframe())
    lines = ((frame.f_code.co_filename, line) for frame, line in stack)
    return tuple(line for line in lines if owner_of(line[0]) == "user")


def frame_name(scope: Scope) -> str:
    what, line = scope
    if isinstance(what, str):
        return what
    return f"{short_path(what.co_filename)}({line}): {what.co_name}"


def line_of(error: BaseException) -> str:
    """The innermost line outside PyTorch that it was raised from."""
    lines = [
        f"{short_path(frame.f_code.co_filename)}:{line}"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if owner_of(frame.f_code.co_filename) in ("user", "library")
    ]
    return lines[-1] if lines else "PyTorch itself"


def current_line() -> tuple[str, bool]:
    """The innermost line outside PyTorch, as in "train.py:12", and whether it is a condition."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and owner_of(frame.f_code.co_filename) not in ("user", "library"):
        frame = frame.f_back
    if frame is None:
        return "PyTorch itself", False
    path, line = frame.f_code.co_filename, frame.f_lineno or 0
    return f"{short_path(path)}:{line}", bool(_DECIDES.match(linecache.getline(path, line)))
