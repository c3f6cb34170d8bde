"""Values that stand for one value in each item of a batch.

Each kind has those operations of its type that work alike on every item, and refuses the rest. So
code cannot branch on one, write to one, or hand one to anything that would look inside.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
import torch

from .recipe import Recipe

NUMBERS = (bool, int, float)
_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")
_COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
_CASTS = ("float", "double", "half", "long", "int", "bool")
_COPIES = ("clone", "contiguous", "detach")
_RESHAPES = ("view", "reshape", "flatten", "squeeze", "unsqueeze")
# These are pure, both as methods and as functions of `torch`, and vmap knows them.
MAPPED = (
    *("permute", "transpose", "t", "flip", "repeat", "mean", "std", "sum", "min", "max", "abs"),
    *("clamp", "log", "log1p", "exp", "sqrt", "round", "add", "sub", "mul", "div"),
)


class Unbatchable(Exception):
    """The message says what the dataset does that must be done item by item."""


def refusing(deed: str) -> Any:
    def refuse(*_: Any, **__: Any) -> NoReturn:
        raise Unbatchable(f"it {deed}")

    return refuse


class Sealed:
    """Whatever Python would do with any object is refused."""

    __bool__ = __index__ = __iter__ = __contains__ = refusing("branches or loops on an item")
    __eq__ = __ne__ = __hash__ = __repr__ = __format__ = refusing("looks inside an item")
    __array_ufunc__ = None  # so that NumPy's own scalars leave an operator to us

    def __getattr__(self, name: str) -> Any:
        raise Unbatchable(f"it uses `{name}`")


class Shown(Sealed):
    """Stands for one of the job's own objects, which must not be written.

    The job's code may use any name on it, so its own are ones that no one else would choose.
    """

    _real_: Any


def real(value: Any) -> Any:
    if type(value) in (tuple, list):
        return type(value)(map(real, value))
    return value._real_ if isinstance(value, Shown) else value


def _is_static(value: Any) -> bool:
    if type(value) is slice:
        return _is_static((value.start, value.stop, value.step))
    if type(value) in (tuple, torch.Size):
        return all(map(_is_static, value))
    return value is None or value is ... or isinstance(value, (*NUMBERS, str, torch.dtype))


def _basic_index(key: Any) -> tuple[Any, ...]:
    """For the whole batch, given that for one item."""
    if not _is_static(key):
        raise Unbatchable("it indexes an item by an array")
    return slice(None), *(key if type(key) is tuple else [key])


class Each(Sealed):
    def item_type(self) -> type:
        raise NotImplementedError

    def collated(self) -> Any:
        """As by `default_collate`."""
        raise Unbatchable(f"an item holds a {self.item_type().__name__}")

    def combined(self, _act: Any, _operands: tuple[Any, Any]) -> Each:
        raise Unbatchable(f"it computes with a {self.item_type().__name__}")


def _add_operators() -> None:
    for name in _ARITHMETIC + _COMPARISONS:
        act = getattr(operator, name)
        setattr(Each, f"__{name}__", lambda a, b, act=act: a.combined(act, (a, real(b))))
        if name in _ARITHMETIC:
            setattr(Each, f"__r{name}__", lambda a, b, act=act: a.combined(act, (real(b), a)))
            for kind in (Lists, Arrays, Tensors):  # whose item may be a view of the dataset
                setattr(kind, f"__i{name}__", refusing("writes to an item"))


class _InNumPy(Each):
    def __init__(self, rows: np.ndarray) -> None:
        if rows.dtype.kind not in "biuf":
            raise Unbatchable("an item holds more than numbers")
        self.rows = rows


class Numbers(_InNumPy):
    """Python's own."""

    def item_type(self) -> type:
        return {"b": bool, "f": float}.get(self.rows.dtype.kind, int)

    def collated(self) -> torch.Tensor:
        return torch.from_numpy(self.rows)

    def combined(self, act: Any, operands: tuple[Any, Any]) -> Each:
        if arrays := [x for x in operands if type(x) is Arrays]:
            return arrays[0].combined(act, operands)
        is_plain = all(type(x) in (Numbers, *NUMBERS) for x in operands)
        plain = [x.rows if type(x) is Numbers else x for x in operands]
        if not is_plain or act is operator.pow or any(np.result_type(x).kind == "b" for x in plain):
            raise Unbatchable("it computes with a number as NumPy would not")
        with np.errstate(all="raise"):
            if (
                act is operator.mul
                and abs(act(*(np.asarray(x, float) for x in plain))).max() >= 2.0**63
            ):
                raise Unbatchable("a product is too large for NumPy")
            return Numbers(act(*plain))


class Lists(_InNumPy):
    """Of numbers, and all of one length."""

    def item_type(self) -> type:
        return list

    def __len__(self) -> int:
        return self.rows.shape[1]

    def __getitem__(self, key: Any) -> Each:
        if type(key) is not slice:
            raise Unbatchable("it takes an entry of a list")  # whose type may not be its row's
        return Lists(self.rows[_basic_index(key)])


class Arrays(_InNumPy):
    """NumPy's arrays, or its scalars."""

    def item_type(self) -> type:
        return np.ndarray if self.ndim else self.rows.dtype.type

    def collated(self) -> torch.Tensor:
        return torch.from_numpy(np.ascontiguousarray(self.rows))

    def combined(self, act: Any, operands: tuple[Any, Any]) -> Each:
        if not all(
            isinstance(x, (Arrays, Numbers, np.ndarray, np.generic, *NUMBERS)) for x in operands
        ):
            raise Unbatchable("it computes with an array and something else")
        if Numbers in map(type, operands) and self.dtype.itemsize < 8:
            raise Unbatchable("it computes with a number that NumPy would widen an array for")
        rank = max(x.rows.ndim - 1 if isinstance(x, _InNumPy) else np.ndim(x) for x in operands)

        def aligned(x: Any) -> Any:
            if not isinstance(x, _InNumPy):
                return x
            return x.rows[(slice(None), *[None] * (rank + 1 - x.rows.ndim))]

        return Arrays(act(*map(aligned, operands)))

    shape = property(lambda self: self.rows.shape[1:])
    ndim = property(lambda self: self.rows.ndim - 1)
    dtype = property(lambda self: self.rows.dtype)
    T = property(lambda self: self.transpose())

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> Arrays:
        return Arrays(self.rows[_basic_index(key)])

    def astype(self, dtype: Any, *, copy: bool = True) -> Arrays:
        return Arrays(self.rows.astype(real(dtype), copy=False))

    def copy(self) -> Arrays:
        return self

    def item(self) -> Numbers:
        return numbers_of(self.rows.reshape(len(self.rows)))

    def reshape(self, *shape: Any) -> Arrays:
        return Arrays(self.rows.reshape(len(self.rows), *self.rows[0].reshape(*shape).shape))

    def flatten(self) -> Arrays:
        return self.reshape(-1)

    def transpose(self, *axes: Any) -> Arrays:
        order = np.ravel(axes) % self.ndim if axes else np.arange(self.ndim)[::-1]
        return Arrays(self.rows.transpose(0, *order + 1))


def numbers_of(rows: np.ndarray) -> Numbers:
    return Numbers(
        rows.astype({"b": bool, "f": np.float64}.get(rows.dtype.kind, np.int64), casting="safe")
    )


def _with_scalar(batch: torch.Tensor, act: Any, scalar: Any, is_first: bool) -> torch.Tensor:
    return act(batch, scalar) if is_first else act(scalar, batch)


def _reshaped(batch: torch.Tensor, shape: torch.Size) -> torch.Tensor:
    return batch.reshape(len(batch), *shape)


def _mapped(batch: torch.Tensor, name: str, args: Any, kwargs: Any) -> torch.Tensor:
    return torch.vmap(lambda item: getattr(item, name)(*args, **dict(kwargs)))(batch)


def mapped(act: Callable[..., Any], *operands: Any) -> Tensors:
    """Of several tensors, on the host. Any that is the job's own is the same for each item."""
    if not all(type(x) in (Tensors, torch.Tensor) for x in operands):
        raise Unbatchable("it computes with a tensor and something else")
    places = tuple(0 if type(x) is Tensors else None for x in operands)
    batches = (x.recipe.compute() if type(x) is Tensors else x for x in operands)
    return Tensors.of(torch.vmap(act, places)(*batches))


class Tensors(Each):
    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe

    @classmethod
    def of(cls, batch: Any) -> Tensors:
        if type(batch) is not torch.Tensor or batch.requires_grad or batch.layout != torch.strided:
            raise Unbatchable("an item holds a tensor that is not plain")
        return cls(Recipe.of(batch))

    def then(self, act: Callable[..., Any], *settings: Any) -> Tensors:
        """At once, unless work on images is being put off."""
        if not self.recipe.steps:
            return Tensors.of(act(self.recipe.source, *settings))
        return Tensors(self.recipe.then(act, *settings))

    def item_type(self) -> type:
        return torch.Tensor

    def collated(self) -> Recipe | torch.Tensor:
        return self.recipe if self.recipe.steps else self.recipe.source.contiguous()

    def combined(self, act: Any, operands: tuple[Any, Any]) -> Each:
        is_first = operands[0] is self
        other = operands[1 if is_first else 0]
        if type(other) in NUMBERS:
            return self.then(_with_scalar, act, other, is_first)
        return mapped(act, *operands)

    shape = property(lambda self: self.recipe.shape)
    ndim = property(lambda self: len(self.recipe.shape))
    dtype = property(lambda self: self.recipe.dtype)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> Tensors:
        return Tensors.of(self.recipe.compute()[_basic_index(key)])

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    def dim(self) -> int:
        return self.ndim

    def numpy(self) -> Arrays:
        return Arrays(self.recipe.compute().numpy())

    def item(self) -> Numbers:
        return self.numpy().item()

    def to(self, dtype: Any) -> Tensors:
        if not isinstance(dtype, torch.dtype):
            raise Unbatchable("it moves an item")
        return self.then(torch.Tensor.type, dtype)

    type = to

    def __getattr__(self, name: str) -> Any:
        if name in _COPIES:
            return lambda: self
        if name in _CASTS:
            return lambda: self.to(getattr(torch, name))
        return (
            functools.partial(self._call, name)
            if name in _RESHAPES + MAPPED
            else super().__getattr__(name)
        )

    def _call(self, name: str, *args: Any, **kwargs: Any) -> Tensors:
        args = tuple(tuple(x) if isinstance(x, list) else x for x in real(args))
        if not _is_static((args, *kwargs.values())):
            return mapped(
                lambda *tensors: getattr(tensors[0], name)(*tensors[1:], **kwargs), self, *args
            )
        if name in MAPPED:
            return self.then(_mapped, name, args, tuple(kwargs.items()))
        blank = getattr(torch.empty(self.shape, dtype=self.dtype, device="meta"), name)(
            *args, **kwargs
        )
        if blank.dtype != self.dtype:
            raise Unbatchable("it views an item as another dtype")
        return self.then(_reshaped, blank.shape)


class Images(Each):
    """PIL's, grey or RGB. Each is kept as bytes, with its channels first."""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe

    mode = property(lambda self: "L" if self.recipe.shape[0] == 1 else "RGB")
    size = property(lambda self: (self.recipe.shape[2], self.recipe.shape[1]))

    def item_type(self) -> type:
        from PIL import Image

        return Image.Image

    def convert(self, mode: str) -> Images:
        if (self.mode, mode) == ("L", "RGB"):
            return Images(self.recipe.then(torch.Tensor.repeat, 1, 3, 1, 1))
        if mode != self.mode:
            raise Unbatchable(f"it converts an image to {mode}")
        return self


_add_operators()
