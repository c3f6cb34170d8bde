"""Finds the mutable state that calling some objects can read or write.

The walk goes from objects to their methods, and from a function to the globals, closures and
attributes that its code names, until no new name turns up. Given

    RATE = 0.5
    class Noisy(Dataset):
        def __getitem__(self, i): return self.x[i] + RATE * self.config.noise

it finds RATE, the dataset's attributes, the values of `x`, and the attributes of `config`. It does
not enter `self.trainer`, which no reached code names. It runs none of the job's code, and it covers
branches that have not run yet.

The code of Python, PyTorch and NumPy is not read, so every attribute of their objects is followed.
"""

from __future__ import annotations

import functools
import sys
import threading
import types
import weakref
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch

from ..core.tensors import parameters_of
from ..observe.frames import owner_of
from . import generators
from .cells import ABSENT, Array, Binding, Cell, Items, Mapping, References, TensorValues
from .natives import ATOMS, is_inert, is_opaque, is_table, native_cell, package_of, slots_of

MAX_ENTRIES = 256  # in a container that is not bulky
MAX_BYTES = 2**18

_UNREAD_PACKAGES = {"numpy", "PIL", "pandas", "scipy", "pyarrow", "triton"}
_MACHINERY = (__name__.rsplit(".", 2)[0] + ".", "torch._dynamo", "torch._inductor")
_MODULE_FIELDS = frozenset(vars(torch.nn.Module()))
_TABLES = OrderedDict, dict, set
_CLOSURE_VARIABLE = vars(types.CellType)["cell_contents"]
_DATA = (list, tuple, dict, set, frozenset, deque, torch.Tensor, types.FunctionType)

# Wrappers that cannot be changed, and the attributes that lead inside them.
_WRAPPERS: dict[Any, tuple[str, ...]] = {
    types.MethodType: ("__func__", "__self__"),
    types.BuiltinMethodType: ("__self__",),
    types.MethodWrapperType: ("__self__",),
    functools.partial: ("func", "args", "keywords"),
    type(functools.cache(len)): ("__wrapped__",),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget", "fset"),
}


class _Route(NamedTuple):
    name: str
    is_library_state: bool = False  # reached through a global that only a library's code names
    is_fixed: bool = False  # held by something that cannot be written

    def to(self, name: str, *, is_fixed: bool = False) -> _Route:
        return _Route(name, self.is_library_state, is_fixed)


@functools.cache
def names_in(code: types.CodeType) -> frozenset[str]:
    """With its strings, which `getattr` may be given, and those of the functions inside it."""
    names = {*code.co_names}
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            names |= names_in(constant)
        for text in constant if isinstance(constant, tuple) else (constant,):
            if isinstance(text, str) and text.isidentifier():
                names.add(text)
    return frozenset(names)


def is_bulky(value: Any) -> bool:
    """Data that is too large to compare in each step."""
    kind, numpy = type(value), sys.modules.get("numpy")
    if kind in (list, tuple, dict, set, OrderedDict, defaultdict, deque):
        return len(value) > MAX_ENTRIES
    if issubclass(kind, torch.Tensor):
        return value.layout == torch.strided and value.nbytes > MAX_BYTES
    if numpy and issubclass(kind, numpy.ndarray):
        return value.nbytes > MAX_BYTES or (value.dtype == object and value.size > MAX_ENTRIES)
    return is_table(value)


def _is_machinery(kind: type) -> bool:
    """Our own objects and the compiler's, whose state is not the job's."""
    return str(kind.__module__).startswith(_MACHINERY) and not issubclass(kind, torch.nn.Module)


def owner_of_module(module_name: str) -> str:
    """ "user" or "library" for code that is read, and otherwise ""."""
    module = sys.modules.get(module_name)
    path = vars(module).get("__file__") if isinstance(module, types.ModuleType) else "<unknown>"
    if path is None:
        return "user" if module_name == "__main__" else ""  # a notebook, or a built-in module
    owner = owner_of(path)
    is_read = owner in ("user", "library") and module_name.split(".")[0] not in _UNREAD_PACKAGES
    return owner if is_read else ""


class Reach:
    def __init__(
        self,
        roots: dict[str, Any],
        is_large: Callable[[Any], bool] = lambda _: False,
        skipped: Iterable[Any] = (),
        names: Iterable[str] = (),
    ) -> None:
        """Large objects are listed, and not entered. `names` are those that the caller uses."""
        self.cells: list[Cell] = []
        self.library_cells: set[Cell] = set()  # those that are a library's globals, and the like
        self.opaque: list[str] = []  # the name and kind of each object whose state cannot be seen
        self.large: dict[int, tuple[str, Any]] = {}
        self.fixed: set[int] = set()  # large objects that cannot be replaced where they are held
        self.names: set[str] = set()
        self.own_names: set[str] = set()  # those in the user's code
        self.has_own_code = False
        self._is_large = is_large
        skipped = [*skipped, *(of.source for of in generators.on_host().values())]
        self._seen: dict[Any, Any] = {id(value): value for value in skipped}
        self._waiting: dict[str, list[Callable[[], None]]] = defaultdict(list)
        self._queue: deque[tuple[Any, _Route]] = deque()
        self._add_names({"forward", *names})
        for name, root in roots.items():
            self._add(root, _Route(name, is_fixed=True))
        while self._queue:
            self._visit(*self._queue.popleft())

    def __contains__(self, value: Any) -> bool:
        return id(value) in self._seen

    def substitute(self, replace: Callable[[Any], Any]) -> list[Cell]:
        """Puts `replace(value)` wherever a cell holds a value, also inside tuples. Returns the
        cells that this changes."""

        def replaced(value: Any) -> Any:
            new = replace(value)
            if new is not value or type(value) is not tuple:
                return new
            items = tuple(map(replaced, value))
            return value if all(a is b for a, b in zip(items, value)) else items

        changed: list[Cell] = []
        for cell in self.cells:
            if isinstance(cell, References) and (values := cell.read()):
                new = tuple(value if type(value) in ATOMS else replaced(value) for value in values)
                if not cell.holds(new):
                    cell.write(new)
                    changed.append(cell)
        return changed

    def _add(self, value: Any, route: _Route) -> None:
        if type(value) in ATOMS or value is ABSENT:
            return
        if id(value) not in self._seen and self._is_large(value):
            self.large.setdefault(id(value), (route.name, value))
            if route.is_fixed:
                self.fixed.add(id(value))
            if isinstance(value, (list, tuple)):  # the methods of its entries may read other state
                self._add(type(value[0]), route.to(type(value[0]).__name__))
        elif type(value) is tuple or self._is_new(id(value), value):
            self._queue.append((value, route))

    def _add_empty(self, table: Any, name: str, route: _Route) -> None:
        if self._is_new(id(table), table):
            kind = type(table)
            self._add_cell(Items(table, name) if kind is set else Mapping(table, name, kind), route)

    def _add_all(self, values: Iterable[Any], route: _Route) -> None:
        for value in values:
            if type(value) not in ATOMS:
                self._add(value, route)

    def _is_new(self, key: Any, value: Any) -> bool:
        is_new = key not in self._seen
        self._seen[key] = value  # which keeps its id its own
        return is_new

    def _add_names(self, names: Iterable[str]) -> None:
        new = set(names) - self.names
        self.names |= new
        for name in sorted(new & self._waiting.keys()):
            for act in self._waiting.pop(name, ()):
                act()

    def _when_named(self, name: Any, act: Callable[..., None], *args: Any) -> None:
        if name in self.names:
            act(*args)
        else:
            self._waiting[name].append(functools.partial(act, *args))

    def _add_cell(self, cell: Cell, route: _Route) -> None:
        self.cells.append(cell)
        if route.is_library_state:
            self.library_cells.add(cell)

    def _bind(self, holder: Any, attribute: str, route: _Route, slot: Any = None) -> None:
        if self._is_new((id(holder), attribute), holder):
            cell = Binding(holder, route.name, attribute, slot)
            self._add_cell(cell, route)
            self._add(cell.read()[0], route)

    def _visit(self, value: Any, route: _Route) -> None:
        kind = type(value)
        if is_inert(value) or _is_machinery(kind):
            return
        if kind is types.FunctionType:
            self._visit_function(value, route)
        elif issubclass(kind, type):
            self._visit_class(value, route)
        elif issubclass(kind, types.ModuleType):
            self._visit_module(value, route)
        elif wrapper := next((base for base in kind.__mro__ if base in _WRAPPERS), None):
            inner = (getattr(value, attribute, None) for attribute in _WRAPPERS[wrapper])
            self._add_all(inner, route.to(route.name, is_fixed=True))
        elif issubclass(kind, weakref.ref):
            self._add(value(), route.to(route.name, is_fixed=True))
        elif cell := native_cell(value, route.name):
            self._add_cell(cell, route)
        else:
            is_known = self._visit_contents(value, route)
            if not is_known and not route.is_library_state:
                self.opaque.append(f"{route.name} ({kind.__name__})")
            self._visit_attributes(value, route)

    def _visit_contents(self, value: Any, route: _Route) -> bool:
        """False if some of them cannot be seen."""
        kind: Any = type(value)
        name, inside = route.name, route.to(route.name)
        numpy: Any = sys.modules.get("numpy")
        if issubclass(kind, (list, set, deque)):
            self._add_cell(cell := Items(value, name), route)
            self._add_all(cell.read(), inside)
        elif issubclass(kind, dict):
            base = OrderedDict if issubclass(kind, OrderedDict) else dict
            self._add_cell(Mapping(value, name, base), route)
            for key, item in tuple(dict.items(value)):
                self._add(item, route.to(key if type(key) is str else name))
        elif issubclass(kind, (tuple, frozenset)):
            self._add_all(value, route if kind is tuple else route.to(name, is_fixed=True))
        elif kind is types.MappingProxyType:
            self._add_all(value.values(), route.to(name, is_fixed=True))
        elif issubclass(kind, torch.Tensor):
            return self._visit_tensor(value, route)
        elif numpy and issubclass(kind, numpy.ndarray):
            self._add_cell(Array(value, name), route)
            self._add_all(
                value.flat if value.dtype == object else (), route.to(name, is_fixed=True)
            )
        elif issubclass(kind, torch.jit.ScriptModule):
            self._add_all([*parameters_of(value), *value.buffers()], route.to(name, is_fixed=True))
        else:
            return issubclass(kind, threading.local) or not is_opaque(kind)
        return True

    def _visit_tensor(self, tensor: torch.Tensor, route: _Route) -> bool:
        if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
            return False  # as a sharded or a quantised weight is
        if tensor.layout == torch.strided and not (tensor.is_nested or tensor.is_meta):
            if tensor.numel() and not tensor.untyped_storage().size():
                return False  # as a weight that FSDP has freed
            self._add_cell(TensorValues(tensor, route.name), route)
        self._add(tensor._backward_hooks, route.to(f"a hook on {route.name}"))
        return True

    def _visit_attributes(self, value: Any, route: _Route) -> None:
        kind = type(value)
        if kind.__module__ == "builtins":
            return
        self._add(kind, route.to(kind.__name__))
        is_module = issubclass(kind, torch.nn.Module)
        owner = kind.__name__ if is_module or package_of(kind) != "argparse" else route.name
        for attribute, slot in slots_of(kind).items():
            self._bind(value, attribute, route.to(f"{owner}.{attribute}"), slot)
        try:
            fields = value.__dict__ if issubclass(kind, threading.local) else None
            fields = object.__getattribute__(value, "__dict__") if fields is None else fields
        except AttributeError:
            return
        if not self._is_new(id(fields), fields):
            return
        self._add_cell(Mapping(fields, owner), route)
        bases = kind.__mro__[:-1]
        follows_all = not owner_of_module(kind.__module__) or (
            not is_module and any(map(_reads_attributes_unseen, bases))
        )
        for attribute, field in tuple(fields.items()):
            if type(field) in ATOMS:
                continue
            # Most of what a model reaches is these, a dozen for each layer.
            if type(field) in _TABLES and attribute in _MODULE_FIELDS and not field:
                self._add_empty(field, f"{owner}.{attribute}", route)
                continue
            onward = route.to(f"{owner}.{attribute}")
            is_data = issubclass(type(field), _DATA) or package_of(type(field)) == "numpy"
            if follows_all or is_data or attribute in _MODULE_FIELDS:
                self._add(field, onward)
            else:
                self._when_named(attribute, self._add, field, onward)

    def _visit_class(self, kind: type, route: _Route) -> None:
        self._add_all(kind.__mro__[1:], route)
        owner = owner_of_module(str(kind.__module__))
        if not owner:
            return
        for attribute in tuple(vars(kind)):
            onward = _Route(f"{kind.__name__}.{attribute}", owner == "library")
            if not attribute.startswith("__") or not attribute.endswith("__"):
                self._when_named(attribute, self._bind, kind, attribute, onward)
            elif callable(vars(kind)[attribute]) and "init" not in attribute:
                self._bind(kind, attribute, onward)

    def _visit_module(self, module: types.ModuleType, route: _Route) -> None:
        names = vars(module)
        if module is sys.modules["os"]:
            self._when_named("environ", self._add, names["environ"], route)
            self._when_named("getenv", self._add, names["environ"], route)
        if owner_of_module(str(names.get("__name__"))):
            for name in tuple(names):
                if not name.startswith("__"):
                    self._when_named(
                        name, self._bind, names, name, route.to(f"{route.name}.{name}")
                    )

    def _visit_function(self, function: types.FunctionType, route: _Route) -> None:
        code = function.__code__
        if owner_of(code.co_filename) == "hooks" or "_torchdynamo_orig_callable" in vars(function):
            self._add(vars(function).get("__wrapped__"), route)
            return
        for name, variable in zip(code.co_freevars, function.__closure__ or ()):
            self._bind(variable, "cell_contents", route.to(name), _CLOSURE_VARIABLE)
        owner = owner_of_module(str(function.__globals__.get("__name__")))
        if not owner:
            return
        self._add_names(names := names_in(code))
        is_library = owner == "library"
        self.has_own_code |= not is_library
        self.own_names.update(() if is_library else names)
        held = function.__defaults__, function.__kwdefaults__, vars(function) or None
        self._add_all(held, _Route(function.__name__, is_library, is_fixed=True))
        for name in sorted(names):
            if name in function.__globals__ and not name.startswith("__"):
                self._bind(function.__globals__, name, _Route(name, is_library))
            elif (
                name in code.co_names
                and not is_library
                and not hasattr(sys.modules["builtins"], name)
            ):
                # It may be assigned later, or be a module that the function itself imports.
                self._bind(function.__globals__, name, _Route(name))
                self._add(sys.modules.get(name), _Route(name))


def _reads_attributes_unseen(base: type) -> bool:
    """A base class of PyTorch's, such as Subset, uses attributes that no code we read names."""
    has_methods = any(name in vars(base) for name in ("__getitem__", "__iter__", "__call__"))
    is_abstract = base in (torch.utils.data.Dataset, torch.utils.data.Sampler)
    return has_methods and not is_abstract and not owner_of_module(str(base.__module__))
