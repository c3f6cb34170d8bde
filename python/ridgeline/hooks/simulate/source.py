"""Compiles the job's own files with edits, in memory. This module is loaded before PyTorch is."""

from __future__ import annotations

import ast
import functools
import glob
import importlib.machinery
import os
import sys
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

from ..core.patches import APPLIES, Function, lasting

_NOT_OWN = os.path.dirname(os.__file__), os.path.dirname(os.path.dirname(__file__))

# Each is given a file's tree and its path, and says whether it has changed the tree.
edits: list[Callable[[ast.Module, str], bool]] = []


def _edited(path: str) -> CodeType | None:
    """None if Python is to compile the file itself, and to report what is wrong with it."""
    try:
        with open(path, "rb") as file:
            tree = ast.parse(file.read(), path)
        changes = [edit(tree, path) for edit in edits]
        return compile(tree, path, "exec", dont_inherit=True) if any(changes) else None
    except (OSError, SyntaxError, ValueError, RecursionError):
        return None


@functools.cache
def _is_own(folder: str) -> bool:
    """It is neither Python's, nor ours, nor where pip has put packages."""
    if folder in (os.getcwd(), os.path.dirname(folder)):
        return True
    is_installed = folder in sys.path[1:] and glob.glob(glob.escape(folder) + "/*.dist-info")
    return not is_installed and folder not in _NOT_OWN and _is_own(os.path.dirname(folder))


def _importing(plain: Function) -> Function:
    def get_code(loader: Any, module: str) -> Any:
        code = _edited(loader.path) if _is_own(os.path.dirname(loader.path)) else None
        return code or plain(loader, module)

    return get_code


def run_script(code: CodeType, names: dict[str, Any]) -> None:
    """In place of the frame that Python has begun for it, which stays on the stack."""
    try:
        exec(code, names)
    except Exception as error:
        error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
        sys.excepthook(type(error), error, error.__traceback__)
        sys.exit(1)
    sys.exit()


def _before_script(frame: FrameType, _event: str, _argument: Any) -> None:
    if frame.f_globals.get("__name__") == "__main__":
        sys.setprofile(None)
        if (code := _edited(frame.f_code.co_filename)) is not None:
            sys.call_tracing(run_script, (code, frame.f_globals))


def install() -> None:
    lasting.add(importlib.machinery.SourceFileLoader, "get_code", _importing, APPLIES)
    if os.path.isfile(sys.argv[0]):  # Python has no hook for compiling its script
        sys.setprofile(_before_script)
