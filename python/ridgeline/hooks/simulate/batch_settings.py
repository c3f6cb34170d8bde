"""Where a script's batch size is set, and how a probe sets it to another.

Each place is only a suspect until a probe has shown that the model's input follows it, and that the
weights do not. This module is loaded before PyTorch is.
"""

from __future__ import annotations

import ast
import json
import linecache
import os
import re
import sys
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ..core.imports import when_imported
from ..core.patches import APPLIES, Function, lasting
from . import source

_BATCH = re.compile(r"batch(?!es|_?(norm|first|idx|index))|(^|[-_.])(bsz?|mbs)$|^-*b$", re.I)
_OTHER_BATCH = re.compile(r"accum|eval|test|val(id|[-_])", re.I)
_FACTORIES = {"rand", "randn", "randint", "zeros", "ones", "empty", "full"}
_UNNAMED = ""


class BatchSetting(NamedTuple):
    id: str  # JSON, for `change`
    name: str  # for the user
    value: int


def _setting(name: str, value: int, *where: Any) -> BatchSetting:
    return BatchSetting(json.dumps([*where, value]), name, value)


def _arguments() -> Iterator[tuple[int, str, int]]:
    """Each whole number on the command line: its place, its flag if it has one, and its value."""
    for place, word in enumerate(sys.argv[1:], 1):
        flag, _, value = word.rpartition("=")
        if value.isdecimal():
            before = sys.argv[place - 1]
            takes_value = before.startswith("-") and "=" not in before
            yield place, flag or (before if takes_value else _UNNAMED), int(value)


def _name_of(node: ast.AST) -> str:
    return str(getattr(node, "id", None) or getattr(node, "attr", ""))


def _named_values(node: ast.AST) -> Iterator[tuple[str, ast.expr | None]]:
    if isinstance(node, ast.Assign):
        to, value = node.targets[0], node.value
        if isinstance(to, ast.Tuple) and isinstance(value, ast.Tuple):
            yield from zip(map(_name_of, to.elts), value.elts)
        yield _name_of(to), value
    elif isinstance(node, ast.AnnAssign):
        yield _name_of(node.target), node.value
    elif isinstance(node, ast.keyword):
        yield node.arg or "", node.value
    elif isinstance(node, ast.arguments):
        yield from zip((argument.arg for argument in node.args[::-1]), node.defaults[::-1])
    elif isinstance(node, ast.Dict):
        yield from zip((str(getattr(key, "value", "")) for key in node.keys), node.values)
    elif isinstance(node, ast.Call):
        flags = [str(word.value) for word in node.args if isinstance(word, ast.Constant)]
        for option in node.keywords:  # of argparse or click
            if option.arg == "default" and flags:
                yield max(flags, key=len), option.value


def _leading_size(node: ast.AST) -> ast.expr | None:
    """The 64 of `torch.randn(64, 3)` or of `torch.randint(10, (64,))`."""
    if not isinstance(node, ast.Call) or _name_of(node.func) not in _FACTORIES or not node.args:
        return None
    sizes = [word.elts for word in node.args if isinstance(word, (ast.Tuple, ast.List))]
    return next(iter(sizes[0] if sizes else node.args), None)


def _constants(tree: ast.AST) -> Iterator[tuple[str, Any]]:
    """The whole numbers in a file that may be a batch size, each with its name."""
    for node in ast.walk(tree):
        named = [(name, value) for name, value in _named_values(node) if _names_batch(name)]
        for name, value in [*named, (_UNNAMED, _leading_size(node))]:
            if isinstance(value, ast.Constant) and type(value.value) is int:
                yield name, value


def _names_batch(name: str) -> bool:
    return _BATCH.search(name) is not None


def _tree_of(path: str) -> ast.Module:
    return ast.parse("".join(linecache.getlines(path)), path)


def find(
    files: Sequence[str], sizes: Sequence[int], loader_batch: int | None
) -> list[BatchSetting]:
    """The likeliest first. `sizes` are the leading ones of the model's input."""
    named = [_setting(flag, value, "flag", flag) for _, flag, value in _arguments() if flag]
    named = [setting for setting in named if _names_batch(setting.name)]
    named += [
        _setting(f"${name}", int(value), "variable", name)
        for name, value in os.environ.items()
        if _names_batch(name) and value.isdecimal()
    ]
    unnamed = [
        _setting(f"the argument {value}", value, "argument", place - len(sys.argv))
        for place, flag, value in _arguments()
        if not _names_batch(flag)
    ]
    for path in files:
        first_lines: dict[tuple[str, int], int] = {}
        for name, node in sorted(_constants(_tree_of(path)), key=lambda found: found[1].lineno):
            first_lines.setdefault((name, node.value), node.lineno)
        for (name, value), line in first_lines.items():
            place = f"{path.removeprefix(os.getcwd() + os.sep)}:{line}"
            shown = name if name.startswith("-") else f"{name or f'the {value}'} at {place}"
            (named if name else unnamed).append(_setting(shown, value, "source", path, name))

    seen = [loader_batch] if loader_batch else sizes
    named = [
        s for s in named if s.value > 0 and any(s.value % n * (n % s.value) == 0 for n in seen)
    ]
    named.sort(key=lambda s: (s.value not in seen, _OTHER_BATCH.search(s.name) is not None))
    if loader_batch:
        exact = sum(setting.value == loader_batch for setting in named)
        named.insert(min(exact, 2), _setting("the DataLoader's batch_size", loader_batch, "loader"))
    return named + [setting for setting in unnamed if setting.value in seen]


def _change_source(path: str, name: str, old: int, new: int) -> None:
    def edit(tree: ast.Module, of_file: str) -> bool:
        if os.path.abspath(of_file) != path:
            return False
        for found, node in list(_constants(tree)):
            if (found, node.value) == (name, old):
                node.value = new
        return True

    source.edits.append(edit)


def _change_loaders(data: Any, old: int, new: int) -> None:
    def making(plain: Function) -> Function:
        def make(loader: Any, dataset: Any, batch_size: Any = 1, *args: Any, **kwargs: Any) -> None:
            plain(loader, dataset, new if batch_size == old else batch_size, *args, **kwargs)

        return make

    lasting.add(data.DataLoader, "__init__", making, APPLIES)


def change(setting: str, new: int) -> None:
    """Call before the script starts."""
    kind, *where, old = json.loads(setting)
    if kind == "source":
        _change_source(where[0], where[1], old, new)
    elif kind == "loader":
        when_imported("torch.utils.data", lambda data: _change_loaders(data, old, new))
    elif kind == "variable":
        os.environ[where[0]] = str(new)
    else:
        for place, flag, value in _arguments():
            if value == old and where[0] in (flag, place - len(sys.argv)):
                sys.argv[place] = re.sub(r"\d+$", str(new), sys.argv[place])
