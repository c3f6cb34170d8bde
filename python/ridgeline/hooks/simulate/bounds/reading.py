"""Reads the code that makes a job's batches, to see whether their size can depend on the data.

Nothing of the job's is called. Variables that the code does not assign have their present values,
so a branch on a setting is followed. After any other branch, what it assigns is unknown.
"""

from __future__ import annotations

import ast
import builtins
import contextlib
import dataclasses
import functools
import inspect
import operator
from collections.abc import Mapping, Sequence
from types import CodeType, FunctionType, GeneratorType, ModuleType
from typing import Any

import torch
from torch.utils.data import Dataset

from ...observe.frames import owner_of
from ...observe.variables import variables_of
from ..ahead import Line
from ..run_length import COMPARISONS, loops, running_loop, tree_of
from ..samples import leaves_of, shape_of
from . import sizes
from .changes import Change, assigned_in, name_of, possible_changes
from .sizes import A_SIZE, Form, Known, Same, Stream, Varying, derived, is_same, plain

_MAX_DEPTH = 8
_MAX_EXPRESSIONS = 100_000
_LIBRARIES = ("torch", "numpy", "random")
_PASS_THROUGH = ("iter", "tqdm", "track", "reversed", "cycle")
_PURE = (int, float, range, min, max, round, abs)


@dataclasses.dataclass
class _Scope:
    path: str
    outer: Mapping[str, Any]  # the present values of the variables that it does not assign
    own: dict[str, Known] = dataclasses.field(default_factory=dict)
    results: dict[ast.AST, Known] = dataclasses.field(default_factory=dict)  # by `return`
    yields: dict[ast.AST, Known] = dataclasses.field(default_factory=dict)

    def forget(self, block: ast.AST) -> None:
        self.own.update({name: Varying() for name in assigned_in(block)})


@functools.cache
def _definition(code: CodeType) -> Any:
    def is_its(node: Any) -> bool:
        first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
        return (first, getattr(node, "name", "<lambda>")) == (code.co_firstlineno, code.co_name)

    nodes = ast.walk(tree_of(code.co_filename))
    (found,) = (n for n in nodes if isinstance(n, (ast.FunctionDef, ast.Lambda)) and is_its(n))
    return found


def _only(found: dict[ast.AST, Known]) -> Known:
    """Of two places that give a result, one may not have been seen yet."""
    return next(iter(found.values())) if len(found) == 1 else Varying()


class _Reader:
    def __init__(self, *, is_of_sample: bool = False) -> None:
        self._is_of_sample = is_of_sample  # which has one text, where a batch may have any number
        self.model_inputs: dict[Line, dict[Any, Known]] = {}  # by the calls that lead there
        self.loaders: list[Any] = []  # that the code goes through again and again
        self._changes = possible_changes()
        running = (
            (loop.place[0], node) for loop in loops() for node, _ in running_loop(loop.place)
        )
        self._loop_variables = {
            (path, name) for path, node in running for name in assigned_in(node)
        }
        self._attributes: dict[tuple[int, str], Known] = {}  # as this statement has read them
        self._calls: list[ast.AST] = []
        self._expressions = 0

    def read_loop(self, place: Line) -> None:
        *_, (loop, frame) = running_loop(place)
        variables = variables_of(frame)
        scope = _Scope(place[0], {**frame.f_globals, **variables})
        for name, value in variables.items():
            if name in assigned_in(loop):
                is_array = isinstance(known := sizes.same(value), Varying)
                scope.own[name] = known if is_array else sizes.changing(value)
            elif frame.f_code.co_name != "<module>":
                scope.own[name] = self._present(name, value)
        self._run_loop(loop, scope)

    def call_method(self, owner: Any, name: str, *args: Known) -> Known:
        return self._apply(getattr(owner, name), list(args), {})

    def _present(self, name: str, value: Any) -> Known:
        if Change(name) in self._changes:
            return sizes.changing(value)
        is_resized = Change(name, is_in_place=True) in self._changes
        known = sizes.same(value)
        return sizes.changing(value) if is_resized and isinstance(known, Same) else known

    # Statements

    def _run(self, block: list[ast.stmt], scope: _Scope) -> bool:
        """False if it never comes to its end."""
        for line in block:
            self._attributes.clear()
            if isinstance(line, ast.Return):
                scope.results[line] = self._value(line.value, scope)
            if isinstance(line, (ast.Return, ast.Raise, ast.Break, ast.Continue)):
                return False
            if not self._run_line(line, scope):
                return False
        return True

    def _run_line(self, line: ast.stmt, scope: _Scope) -> bool:
        if isinstance(line, (ast.Expr, ast.Assign, ast.AnnAssign)):
            known = self._value(line.value, scope)
            for target in getattr(line, "targets", [getattr(line, "target", None)]):
                self._assign(target, known, scope)
        elif isinstance(line, ast.AugAssign):
            both = self._value(line.target, scope), self._value(line.value, scope)
            self._assign(line.target, sizes.arithmetic(type(line.op), *both), scope)
        elif isinstance(line, ast.If):
            if (outcome := self._outcome(line.test, scope)) is not None:
                return self._run(line.body if outcome else line.orelse, scope)
            self._run_either(line, [line.body, line.orelse], scope)
        elif isinstance(line, (ast.For, ast.While)):
            self._run_loop(line, scope)
        elif isinstance(line, ast.With):
            for item in line.items:
                scope.forget(item)
            return self._run(line.body, scope)
        else:  # as `try` and `match` are
            arms = [line, *getattr(line, "handlers", ()), *getattr(line, "cases", ())]
            blocks = [getattr(arm, n, []) for arm in arms for n in ("body", "orelse", "finalbody")]
            if isinstance(line, (ast.FunctionDef, ast.ClassDef)):
                scope.own[line.name], blocks = Varying(), []
            scope.forget(line)
            self._run_either(line, blocks, scope)
        return True

    def _run_either(self, line: ast.stmt, blocks: list[list[ast.stmt]], scope: _Scope) -> None:
        for block in blocks:
            self._run(block, dataclasses.replace(scope, own=dict(scope.own)))
        scope.forget(line)

    def _run_loop(self, loop: ast.For | ast.While, scope: _Scope) -> None:
        items = self._value(loop.iter, scope) if isinstance(loop, ast.For) else Varying()
        may_skip = any(isinstance(node, ast.Continue) for node in ast.walk(loop))
        # What one turn hands to the next has a fixed size only if every turn leaves it so.
        handed = {name: scope.own.get(name, Varying()) for name in assigned_in(loop)}
        while True:
            for name, known in handed.items():
                scope.own[name] = Varying() if may_skip else sizes.weakest(known, known)
            before = dict(scope.own)
            self._assign(getattr(loop, "target", None), self._item_of(items), scope)
            self._run(loop.body, scope)
            worse = [name for name in handed if not sizes.keeps(before[name], scope.own[name])]
            if not worse:
                break
            handed.update({name: sizes.weakest(before[name], scope.own[name]) for name in worse})
        scope.own.update({name: before[name] for name in handed})
        if loop.orelse:
            self._run_either(loop, [loop.orelse], scope)

    def _assign(self, target: ast.expr | None, known: Known, scope: _Scope) -> None:
        if isinstance(target, ast.Name):
            is_resized = Change(target.id, is_in_place=True) in self._changes
            is_array = getattr(known, "form", None) in (Form.ARRAY, Form.INDICES)
            scope.own[target.id] = Varying() if is_resized and not is_array else known
        elif isinstance(target, (ast.Tuple, ast.List)):
            if not isinstance(known, tuple) or len(known) != len(target.elts):
                known = tuple(A_SIZE if known is A_SIZE else derived(known) for _ in target.elts)
            for part, item in zip(target.elts, known):
                self._assign(part.value if isinstance(part, ast.Starred) else part, item, scope)
        elif (
            target
            and name_of(target)
            and isinstance(owner := getattr(target, "value", 0), ast.Name)
        ):
            before = scope.own.get(owner.id, A_SIZE)
            if isinstance(before, dict):
                scope.own[owner.id] = {**before, name_of(target)[1:]: known}
            elif isinstance(before, Varying):
                scope.own[owner.id] = derived((before, known))

    # Expressions

    def _outcome(self, test: ast.expr, scope: _Scope) -> bool | None:
        """None if it may differ between turns."""
        if isinstance(test, ast.BoolOp):
            outcomes = {self._outcome(part, scope) for part in test.values}
            decisive = isinstance(test.op, ast.Or)
            return decisive if decisive in outcomes else None if None in outcomes else not decisive
        if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
            return None if (inner := self._outcome(test.operand, scope)) is None else not inner
        sides, op = [test], None
        if isinstance(test, ast.Compare):
            sides, op = [test.left, *test.comparators], type(test.ops[0])
        knowns = [self._value(side, scope) for side in sides]
        values = [k.value for k in knowns if isinstance(k, Same) and k is not A_SIZE]
        with contextlib.suppress(ValueError, KeyError, TypeError):
            if op in (ast.Is, ast.IsNot):
                return operator.is_(*values) == (op is ast.Is)
            if op is not None:
                return bool(COMPARISONS[op](*map(plain, knowns)))
            return True if values and callable(values[0]) else bool(plain(knowns[0]))
        return None

    def _value(self, node: ast.expr | None, scope: _Scope) -> Known:
        self._expressions += 1
        if self._expressions > _MAX_EXPRESSIONS:
            raise RecursionError
        if node is None or isinstance(node, ast.Constant):
            return Same(node and node.value)
        if (rule := getattr(self, f"_of_{type(node).__name__.lower()}", None)) is not None:
            with contextlib.suppress(LookupError, AttributeError, TypeError, ValueError):
                return rule(node, scope)
        for part in ast.iter_child_nodes(node):  # which may call a model, or yield
            if isinstance(part, ast.expr) and not isinstance(node, ast.Lambda):
                self._value(part, scope)
        scope.forget(node)
        return Varying()

    def _of_name(self, node: ast.Name, scope: _Scope) -> Known:
        if node.id in scope.own:
            return scope.own[node.id]
        value = scope.outer[node.id] if node.id in scope.outer else getattr(builtins, node.id)
        if (scope.path, node.id) in self._loop_variables:
            return sizes.changing(value)
        return self._present(node.id, value)

    def _of_attribute(self, node: ast.Attribute, scope: _Scope) -> Known:
        owner = self._value(node.value, scope)
        if not isinstance(owner, Same):
            is_size = node.attr in ("shape", "device", "dtype") and not sizes.limits_of(owner)
            return A_SIZE if is_size and sizes.is_fixed(owner) else derived(owner)
        if isinstance(found := getattr(type(owner.value), node.attr, None), property):
            return self._apply(found.fget, [owner], {})
        known = self._present(name_of(node), getattr(owner.value, node.attr))
        return self._attributes.setdefault((id(owner.value), node.attr), known)

    def _of_tuple(self, node: ast.Tuple | ast.List, scope: _Scope) -> Known:
        return tuple(self._value(item, scope) for item in node.elts)

    _of_list = _of_tuple

    def _of_dict(self, node: ast.Dict, scope: _Scope) -> Known:
        pairs = zip(node.keys, node.values)
        return {plain(self._value(key, scope)): self._value(item, scope) for key, item in pairs}

    def _of_starred(self, node: ast.Starred, scope: _Scope) -> Known:
        known = self._value(node.value, scope)
        return A_SIZE if is_same(known) else derived(known)

    def _of_unaryop(self, node: ast.UnaryOp, scope: _Scope) -> Known:
        operand = self._value(node.operand, scope)
        is_negated = isinstance(node.op, ast.USub)
        return sizes.arithmetic(ast.Sub, Same(0), operand) if is_negated else Varying()

    def _of_binop(self, node: ast.BinOp, scope: _Scope) -> Known:
        both = self._value(node.left, scope), self._value(node.right, scope)
        return sizes.arithmetic(type(node.op), *both)

    def _of_ifexp(self, node: ast.IfExp, scope: _Scope) -> Known:
        if (outcome := self._outcome(node.test, scope)) is None:
            raise ValueError
        return self._value(node.body if outcome else node.orelse, scope)

    def _of_yield(self, node: ast.Yield, scope: _Scope) -> Known:
        scope.yields[node] = self._value(node.value, scope)
        return Varying()

    def _of_yieldfrom(self, node: ast.YieldFrom, scope: _Scope) -> Known:
        scope.yields[node] = self._item_of(self._value(node.value, scope))
        return Varying()

    def _of_subscript(self, node: ast.Subscript, scope: _Scope) -> Known:
        whole = self._value(node.value, scope)
        if isinstance(whole, Same) and name_of(node) and Change(name_of(node)) in self._changes:
            return Varying()
        if isinstance(whole, Same) and isinstance(whole.value, Dataset):
            return self.call_method(whole.value, "__getitem__", self._value(node.slice, scope))
        axes = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        if len(axes) > 1 and not sizes.is_fixed(whole):
            return Varying()
        for axis in axes:
            if isinstance(axis, ast.Slice) and is_same(self._value(axis.step, scope)):
                ends = self._value(axis.lower, scope), self._value(axis.upper, scope)
                whole = sizes.sliced(whole, sizes.width_of(*ends))
            else:
                whole = sizes.indexed(whole, self._value(axis, scope))
        return whole

    def _of_listcomp(self, node: Any, scope: _Scope) -> Known:
        inner = dataclasses.replace(scope, own=dict(scope.own))
        has_fixed_count = True
        for part in node.generators:
            items = self._value(part.iter, inner)
            is_counted = sizes.is_fixed(items) and not sizes.limits_of(items) and not part.ifs
            has_fixed_count &= is_counted
            item = sizes.each_of(items) if is_counted else self._item_of(items)
            self._assign(part.target, item, inner)
        item = self._value(getattr(node, "elt", None) or node.value, inner)
        return derived(item, Form.LIST) if has_fixed_count else Varying()

    _of_generatorexp = _of_dictcomp = _of_listcomp

    def _item_of(self, items: Known) -> Known:
        value = items.value if isinstance(items, Same) else None
        if isinstance(value, GeneratorType) and value.gi_frame is not None:
            code, frame = value.gi_code, value.gi_frame
            variables = variables_of(frame)
            assigned = assigned_in(_definition(code))
            own = {n: self._present(n, v) for n, v in variables.items() if n not in assigned}
            return self._item_of(self._run_function(code, frame.f_globals, own))
        if isinstance(value, torch.utils.data.DataLoader):
            self.loaders.append(value)
        return sizes.item_of(items)

    # Calls

    def _of_call(self, node: ast.Call, scope: _Scope) -> Known:
        args = [self._value(argument, scope) for argument in node.args]
        keywords = {word.arg: self._value(word.value, scope) for word in node.keywords}
        name = name_of(node.func).lstrip(".")
        if isinstance(node.func, ast.Attribute):
            owner = self._value(node.func.value, scope)
            if not isinstance(owner, Same):
                if name in ("items", "values") and sizes.is_fixed(owner):
                    return derived(owner)
                return sizes.of_library(name, [owner, *args], keywords, "torch")
            module = owner.value.__name__ if isinstance(owner.value, ModuleType) else ""
            if (library := module.partition(".")[0]) in _LIBRARIES:
                return sizes.of_library(name, args, keywords, library)
        callee = self._value(node.func, scope)
        if not isinstance(callee, Same):
            return Varying()
        self._calls.append(node)
        try:
            is_spread = None in keywords or any(isinstance(a, ast.Starred) for a in node.args)
            if self._is_model(callee.value):
                for line in range(node.lineno, (node.end_lineno or node.lineno) + 1):
                    calls = self.model_inputs.setdefault((scope.path, line), {})
                    calls[tuple(self._calls)] = (*args, keywords)
                return derived((*args, keywords))
            return Varying() if is_spread else self._apply(callee.value, args, keywords)
        finally:
            self._calls.pop()

    @staticmethod
    def _is_model(callee: Any) -> bool:
        """Or a method of one that is not the user's, such as `generate`."""
        if type(callee).__module__.startswith("torchvision.transforms"):
            return False
        if not inspect.ismethod(callee):
            return isinstance(callee, torch.nn.Module)
        is_own = owner_of(inspect.unwrap(callee).__code__.co_filename) == "user"
        return isinstance(callee.__self__, torch.nn.Module) and not is_own

    def _apply(self, callee: Any, args: list[Known], keywords: dict[Any, Known]) -> Known:
        if type(callee).__module__.startswith("torchvision.transforms"):
            return sizes.of_transform(callee, *args)
        if hasattr(callee, "model_max_length") and (self._is_of_sample or sizes.is_fixed(args[0])):
            return sizes.of_tokenizer(keywords)
        if (known := self._of_builtin(callee, args, keywords)) is not None:
            return known
        is_of_dataset = isinstance(getattr(callee, "__self__", None), Dataset)
        if inspect.ismethod(callee):
            callee, args = callee.__func__, [Same(callee.__self__), *args]
        if not isinstance(callee, FunctionType):
            return Varying()
        if owner_of(callee.__code__.co_filename) != "user":
            callee = inspect.unwrap(callee)  # as from `torch.no_grad()`
        code = callee.__code__
        if owner_of(code.co_filename) != "user":
            if not is_of_dataset:
                return Varying()
            self._changes |= possible_changes(code.co_filename)
        signature = inspect.signature(callee, follow_wrapped=False)
        given = signature.bind(*args, **keywords).arguments
        own = {n: given.get(n, Same(p.default)) for n, p in signature.parameters.items()}
        cells = (cell.cell_contents for cell in callee.__closure__ or ())
        outer = {**callee.__globals__, **dict(zip(code.co_freevars, cells))}
        return self._run_function(code, outer, own)

    def _of_builtin(self, callee: Any, args: list[Known], keywords: dict[Any, Known]) -> Any:
        """None if it is none of those that are known."""
        name = getattr(callee, "__name__", "")
        if inspect.isfunction(callee) and owner_of(callee.__code__.co_filename) == "user":
            return None
        if callee is len:
            if isinstance(args[0], Same) and isinstance(args[0].value, (list, tuple, range, str)):
                return Same(len(args[0].value))
            return sizes.of_library("size", args, {}, "torch")
        if any(callee is pure for pure in _PURE) or name == "trange":
            with contextlib.suppress(ValueError):
                return Same((range if name == "trange" else callee)(*map(plain, args)))
            if callee is range:
                return Stream(Varying(Form.INDICES))
            return Varying(Form.INDICES if callee is int else Form.ANY)
        if callee is isinstance and getattr(args[1], "value", None) in (list, slice):
            return Same(False) if getattr(args[0], "form", None) == Form.INDICES else Varying()
        if callee is next:
            return self._item_of(*args)
        if callee is enumerate:
            return Stream((Varying(Form.INDICES), self._item_of(args[0])))
        if callee is zip:
            return Stream(tuple(map(self._item_of, args)))
        if callee is dict and not args:
            return keywords
        if callee is tuple or callee is list:
            return args[0] if isinstance(args[0], tuple) else derived(args[0], Form.LIST)
        return Stream(self._item_of(args[0])) if name in _PASS_THROUGH else None

    def _run_function(self, code: CodeType, outer: Any, own: dict[str, Known]) -> Known:
        if len(self._calls) > _MAX_DEPTH:
            return Varying()
        function, scope = _definition(code), _Scope(code.co_filename, outer)
        scope.forget(function)
        for name, known in own.items():
            self._assign(ast.Name(name), known, scope)
        if isinstance(function, ast.Lambda):
            return self._value(function.body, scope)
        self._run(function.body, scope)
        self._attributes.clear()
        is_generator = code.co_flags & inspect.CO_GENERATOR
        return Stream(_only(scope.yields)) if is_generator else _only(scope.results)


def _covers(known: Known, sample: Any) -> bool:
    """Part by part, since a label is one number however it was found."""
    if isinstance(known, tuple) and isinstance(sample, (tuple, list)) and len(known) == len(sample):
        return all(map(_covers, known, sample))
    if isinstance(known, dict) and isinstance(sample, Mapping) and set(known) == set(sample):
        return all(_covers(known[key], sample[key]) for key in known)
    shapes = [shape_of(leaf) for leaf in leaves_of(sample)]
    return all(shape == () for shape in shapes) or sizes.has_reached(known, shapes)


def bounds_samples(dataset: Any, longest: Any) -> bool:
    """Whether no sample can be larger than this one."""
    with contextlib.suppress(Exception):  # whatever the job's own objects raise
        reader = _Reader(is_of_sample=True)
        if isinstance(dataset, torch.utils.data.IterableDataset):
            return _covers(sizes.item_of(reader.call_method(dataset, "__iter__")), longest)
        return _covers(reader.call_method(dataset, "__getitem__", Varying(Form.INDICES)), longest)
    return False


class LoopReading:
    """Of a loop that is running."""

    def __init__(self, place: Line) -> None:
        self._model_inputs: dict[Line, dict[Any, Known]] = {}
        self.loaders: list[Any] = []
        with contextlib.suppress(Exception):  # whatever the job's own objects raise
            reader = _Reader()
            reader.read_loop(place)
            self._model_inputs, self.loaders = reader.model_inputs, reader.loaders

    def bounds(self, line: Line, shapes: Sequence[Sequence[int]]) -> bool:
        """Whether the model that is called there can get no larger input than one of these."""
        calls = self._model_inputs.get(line, {}).values()
        return bool(calls) and all(sizes.has_reached(inputs, shapes) for inputs in calls)
