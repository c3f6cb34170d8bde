"""Runs a dataset's own Python once, for a whole batch, with no way to affect the job.

The code is given read-only views in place of `self`, its globals and its closures. Given

    def __getitem__(self, i):
        return self.transform(self.x[i : i + self.width]), int(self.y[i])

it gathers all the windows at once, and runs `self.transform` in the same way. Nothing that it holds
can be branched on unless it is the same for every item, so the one run stands for each item's.
Anything else raises, and the batch is then made item by item.
"""

from __future__ import annotations

import builtins
import dis
import enum
import functools
import sys
import types
from collections import UserDict
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch

from ..audit.natives import ATOMS
from ..observe.frames import owner_of
from . import functions, rows, transforms
from .dice import Dice
from .values import Shown, Unbatchable, real

_AS_THEY_ARE = (enum.Enum, torch.dtype, torch.Size, np.dtype, np.generic)
_READ_MODULES = ("torch.utils.data.dataset",)  # besides the user's and libraries'
_MISSING: Any = object()

# These write outside the call, could swallow a refusal, or look at a view's own type.
_FORBIDDEN = (
    *("STORE_GLOBAL", "STORE_ATTR", "DELETE_GLOBAL", "DELETE_ATTR", "IMPORT_", "MATCH_"),
    *("SETUP_FINALLY", "SETUP_WITH", "PUSH_EXC_INFO", "LOAD_BUILD_CLASS"),
)
_OWN_NAMES = {"__class__", "__dict__", "__name__"}


@functools.cache
def _globals_named(code: types.CodeType) -> frozenset[str] | None:
    """None if the code cannot run in the sandbox."""
    names: set[str] = set()
    for step in dis.get_instructions(code):
        is_nonlocal = (
            step.opname in ("STORE_DEREF", "DELETE_DEREF") and step.argval in code.co_freevars
        )
        if is_nonlocal or step.opname.startswith(_FORBIDDEN) or _OWN_NAMES & {*code.co_names}:
            return None
        if step.opname == "LOAD_GLOBAL":
            names.add(step.argval)
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            if (named := _globals_named(inner)) is None:
                return None
            names |= named
    return frozenset(names)


class _View(Shown):
    def __init__(self, value: Any, sandbox: Sandbox) -> None:
        self._real_, self._sandbox_ = value, sandbox


class _Container(_View):
    def __len__(self) -> int:
        return len(self._real_)

    def __bool__(self) -> bool:
        return bool(self._real_)

    def __iter__(self) -> Iterator[Any]:
        return map(self._sandbox_.view, self._real_)

    def __contains__(self, key: Any) -> bool:
        return key in self._real_

    def __getitem__(self, key: Any) -> Any:
        if rows.varies(key):
            return rows.rows_of(self._real_, key)
        return self._sandbox_.view(self._real_[key])

    def __getattr__(self, name: str) -> Any:
        if name in ("shape", "ndim", "dtype", "size", "dim") and hasattr(self._real_, name):
            return getattr(self._real_, name)
        if name in ("keys", "values", "items", "get") and type(self._real_) is dict:
            return getattr({key: self._sandbox_.view(x) for key, x in self._real_.items()}, name)
        return super().__getattr__(name)


class _Function(_View):
    """Or a class, or anything else that is called, named as a dtype or given to `isinstance`."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._sandbox_.call(self._real_, args, kwargs)


class _Module(_View):
    def __getattr__(self, name: str) -> Any:
        return self._sandbox_.view(getattr(self._real_, name))


def _look_up(of: _Object, name: str, classes: Any, fields: Mapping[str, Any]) -> Any:
    found = next((vars(kind)[name] for kind in classes if name in vars(kind)), _MISSING)
    view, kind = of._sandbox_.view, type(of._real_)
    if type(found) is property:
        return view(found.fget)(of)
    if name in fields:
        return view(fields[name])
    if type(found) is types.FunctionType:
        return functools.partial(view(found), of)
    if type(found) is staticmethod:
        return view(found.__func__)
    if found is _MISSING and name in fields.get("_modules", ()):
        return view(fields["_modules"][name])
    if found is _MISSING and not hasattr(kind, "__getattr__"):
        raise AttributeError(name)
    if found is _MISSING or hasattr(type(found), "__get__"):
        raise Unbatchable(f"it uses {kind.__name__}.{name}")
    return view(found)


def _method(of: _Object, name: str) -> Any:
    return _look_up(of, name, type(of._real_).__mro__, {})


class _Object(_View):
    def __getattr__(self, name: str) -> Any:
        return _look_up(self, name, type(self._real_).__mro__, vars(self._real_))

    def __getitem__(self, key: Any) -> Any:
        return _method(self, "__getitem__")(key)

    def __len__(self) -> int:
        return _method(self, "__len__")()

    def __bool__(self) -> bool:
        if hasattr(type(self._real_), "__bool__"):
            return _method(self, "__bool__")()
        return not hasattr(type(self._real_), "__len__") or len(self) > 0

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        step, sandbox = self._real_, self._sandbox_
        is_module = isinstance(step, torch.nn.Module)
        if is_module and (step._forward_hooks or step._forward_pre_hooks):
            raise Unbatchable("a transform has a hook")
        if batched := transforms.batched_for(type(step)):
            sandbox.path.append(batched)
            return batched(step, *[*args, sandbox.dice], **kwargs)
        if type(step) is torch.nn.Sequential:
            return functools.reduce(lambda x, part: sandbox.view(part)(x), step, *args)
        is_plain = is_module and type(step).__call__ is torch.nn.Module.__call__
        return (self.forward if is_plain else _method(self, "__call__"))(*args, **kwargs)


class _Parent(Shown):
    """What `super` gives."""

    def __init__(self, kind: Any = None, child: Any = None) -> None:
        if kind is None:
            caller = sys._getframe(2)
            kind, child = (caller.f_locals[n] for n in ("__class__", caller.f_code.co_varnames[0]))
        classes = type(child._real_).__mro__
        self._child, self._classes = child, classes[classes.index(real(kind)) + 1 :]

    def __getattribute__(self, name: str) -> Any:
        fields = object.__getattribute__(self, "__dict__")
        return _look_up(fields["_child"], name, fields["_classes"], {})


def _super(*args: Any) -> _Parent:
    return _Parent(*args)


class Sandbox:
    """For one run. `copies` stand in for containers, by the ids of those."""

    def __init__(self, dice: Dice, copies: Mapping[int, Any]) -> None:
        self.dice, self._copies = dice, copies
        self._views: dict[int, Any] = {}  # so that `is` tells the truth
        self.path: list[Any] = []  # the code and the transforms that have run

    def view(self, value: Any) -> Any:
        kind = type(value)
        if (kind in ATOMS and kind is not range) or isinstance(value, _AS_THEY_ARE):
            return value
        if (view := self._views.get(id(value))) is None:
            view = self._views[id(value)] = self._new_view(self._copies.get(id(value), value))
        return view

    def _new_view(self, value: Any) -> Any:
        kind: Any = type(value)
        if kind in rows.CONTAINERS:
            return _Container(value, self)
        if isinstance(value, UserDict) and kind.items is UserDict.items:  # as a tokenizer gives
            return _Container(value.data, self)
        if isinstance(value, types.ModuleType):
            return _Module(value, self)
        if kind is types.MethodType:
            return functools.partial(self.view(value.__func__), self.view(value.__self__))
        is_plain = kind.__getattribute__ is object.__getattribute__
        if (
            is_plain and kind.__module__ not in ("builtins", "numpy")
        ) or kind is types.SimpleNamespace:
            return _Object(value, self)
        return _super if value is super else _Function(value, self)

    def call(self, function: Any, args: Any, kwargs: Any) -> Any:
        if stand_in := functions.stand_in_for(function):
            return stand_in(*args, **kwargs)
        return self._enclosed(function)(*args, **kwargs)

    def _enclosed(self, function: Any) -> Callable[..., Any]:
        code = function.__code__ if type(function) is types.FunctionType else None
        is_read = code and (
            owner_of(code.co_filename) in ("user", "library")
            or function.__module__ in _READ_MODULES
        )
        if not code or not is_read or (names := _globals_named(code)) is None:
            raise Unbatchable(
                f"it calls `{getattr(function, '__qualname__', type(function).__name__)}`"
            )
        self.path.append(code)
        own, view = function.__globals__, self.view
        scope = {
            name: view(own[name] if name in own else getattr(builtins, name))
            for name in names
            if name in own or hasattr(builtins, name)
        }
        cells = tuple(
            types.CellType(view(cell.cell_contents)) for cell in function.__closure__ or ()
        )
        defaults = tuple(map(view, function.__defaults__ or ()))
        enclosed = types.FunctionType(code, {**scope, "__builtins__": {}}, None, defaults, cells)
        enclosed.__kwdefaults__ = {
            name: view(x) for name, x in (function.__kwdefaults__ or {}).items()
        }
        return enclosed
