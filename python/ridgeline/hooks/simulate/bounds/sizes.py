"""What is known of a value over all the turns of a loop, and what each operation makes of that.

In `data[i : i + n]`, say, `n` is `Same`, and `i` is `Varying` by an unknown of its own. The slice's
ends differ by `n` whatever that unknown is, so its size is fixed, or is at most `n`.
"""

from __future__ import annotations

import ast
import dataclasses
import enum
import math
import numbers
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Union

import torch

from ..run_length import ARITHMETIC

# Functions and methods of PyTorch and NumPy, by what sets the size of their result.
_BY_FIRST_ARGUMENT = re.compile(
    r"to|cuda|cpu|(as)?type|type_as|float|double|half|bfloat16|long|int|(from_)?numpy|(as_)?tensor|"
    r"(as)?array|contiguous|clone|copy|detach|pin_memory|requires_grad_|\w+_like|clamp|masked_fill|"
    r"sqrt|exp|log|abs|sigmoid|tanh|flip|roll"
)
_BY_ALL_ARGUMENTS = re.compile(
    r"view|reshape|flatten|(un)?squeeze|permute|transpose|t|stack|cat|concatenate|repeat|expand|"
    r"pad|interpolate|add|sub|mul|div|mean|sum|argmax|(log_)?softmax"
)
_MAKERS = ("zeros", "ones", "empty", "full", "rand", "randn", "eye", "linspace")
_INDEX_MAKERS = ("arange", "randperm", "permutation")

# The transforms of torchvision.
_CROPS = ("RandomCrop", "CenterCrop", "RandomResizedCrop")
_OF_PIXELS = re.compile(
    r"(PIL)?To\w+|ConvertImageDtype|Normalize|ColorJitter|Random\w+Flip|(Random)?Grayscale|"
    r"GaussianBlur|RandomErasing|\w*Augment\w*|AugMix"
)


class Form(enum.Enum):
    ANY = enum.auto()  # its size may vary too. That of all the others is fixed
    ARRAY = enum.auto()
    INDICES = enum.auto()  # an integer, or an array of them
    LIST = enum.auto()


@dataclasses.dataclass(eq=False)
class Same:
    """It has this value in every turn."""

    value: Any


@dataclasses.dataclass(eq=False)
class Varying:
    form: Form = Form.ANY
    # It was cut to so many items, and may be shorter. The bound counts once it has been reached.
    limits: frozenset[int] = frozenset()
    terms: dict[Any, float] | None = None  # if it is a sum of other unknowns, and of 1

    def as_sum(self) -> dict[Any, float]:
        return {self: 1} if self.terms is None else self.terms


@dataclasses.dataclass(eq=False)
class Stream:
    """It gives any number of these."""

    item: Known


Known = Union[Same, Varying, Stream, tuple["Known", ...], dict[Any, "Known"]]
A_SIZE = Same(object())  # of something whose size is fixed. Its value is not at hand


def _is_array(value: Any) -> bool:
    kind = getattr(getattr(value, "dtype", None), "kind", "O")  # NumPy's objects may be ragged
    return not value.is_nested if isinstance(value, torch.Tensor) else kind in "biufc"


def same(value: Any) -> Known:
    """Of what is not assigned again. An array's contents may still be."""
    if not _is_array(value) or isinstance(value, numbers.Number):
        return Same(value)
    return Varying(Form.INDICES if "int" in str(value.dtype) else Form.ARRAY)


def changing(value: Any) -> Known:
    return Varying(Form.INDICES if type(value) is int else Form.ANY)


def _parts(known: Known) -> list[Known]:
    if isinstance(known, (tuple, dict)):
        items = known.values() if isinstance(known, dict) else known
        return [part for item in items for part in _parts(item)]
    return [known]


def is_fixed(known: Known) -> bool:
    return all(
        isinstance(part, Same) or (isinstance(part, Varying) and part.form != Form.ANY)
        for part in _parts(known)
    )


def is_same(known: Known) -> bool:
    return all(isinstance(part, Same) for part in _parts(known))


def limits_of(known: Known) -> frozenset[int]:
    return frozenset(n for part in _parts(known) for n in getattr(part, "limits", ()))


def derived(source: Known, form: Form = Form.ARRAY) -> Varying:
    """Something whose size follows from that of `source`."""
    return Varying(form, limits_of(source)) if is_fixed(source) else Varying()


def has_reached(known: Known, shapes: Sequence[Sequence[int]]) -> bool:
    """Its size is fixed, and these shapes are at its limits. A shift by one token is usual."""
    seen = {n for dims in shapes if 0 < len(dims) < 3 for n in (dims[-1], math.prod(dims))}
    return is_fixed(known) and all(seen & {limit, limit - 1} for limit in limits_of(known))


def keeps(before: Known, after: Known) -> bool:
    """Whether all that was known of a variable's size still holds."""
    is_no_index = _form_of(before) == Form.ARRAY and _form_of(after) == Form.INDICES
    has_form = is_no_index or _form_of(before) == _form_of(after)
    is_alike = has_form and is_fixed(after) and limits_of(after) <= limits_of(before)
    return is_alike or not is_fixed(before)


def weakest(before: Known, after: Known) -> Varying:
    forms = {_form_of(before), _form_of(after)}
    if len(forms) > 1 and Form.LIST in forms:
        return Varying()
    return derived((before, after), forms.pop() if len(forms) == 1 else Form.ARRAY)


def plain(known: Known) -> Any:
    """Its value, if that is at hand and safe to compute with. Otherwise raises ValueError."""
    if isinstance(known, tuple):
        return tuple(map(plain, known))
    kinds = (numbers.Number, str, tuple, range, type(None))
    if isinstance(known, Same) and isinstance(known.value, kinds):
        return known.value
    raise ValueError


def _sum_of(known: Known) -> dict[Any, float]:
    if isinstance(known, Varying):
        return known.as_sum()
    is_number = isinstance(known, Same) and isinstance(known.value, numbers.Real)
    return {1: plain(known)} if is_number else {known if isinstance(known, Same) else object(): 1}


def _combined(left: Known, right: Known, sign: int) -> dict[Any, float]:
    terms = dict(_sum_of(left))
    for unknown, factor in _sum_of(right).items():
        terms[unknown] = terms.get(unknown, 0) + sign * factor
    return {unknown: factor for unknown, factor in terms.items() if factor}


def _form_of(known: Known) -> Form:
    if isinstance(known, Same):
        is_index = known is A_SIZE or isinstance(known.value, numbers.Integral)
        is_number = isinstance(known.value, numbers.Number)
        return Form.INDICES if is_index else Form.ARRAY if is_number else Form.LIST
    return known.form if isinstance(known, Varying) else Form.LIST


def arithmetic(op: type, left: Known, right: Known) -> Known:
    if is_same((left, right)):
        try:
            return Same(ARITHMETIC[op](plain(left), plain(right)))
        except (ValueError, KeyError, TypeError, ArithmeticError):
            return derived((left, right), Form.LIST)
    forms = {_form_of(left), _form_of(right)}
    if Form.LIST in forms:  # which a number would repeat
        return derived((left, right), Form.LIST) if op is ast.Add else Varying()
    result = derived((left, right), Form.INDICES if forms == {Form.INDICES} else Form.ARRAY)
    if op in (ast.Add, ast.Sub):
        result.terms = _combined(left, right, 1 if op is ast.Add else -1)
    for scale, other in ((left, right), (right, left)) if op is ast.Mult else ():
        if set(factor := _sum_of(scale)) == {1}:
            result.terms = {unknown: n * factor[1] for unknown, n in _sum_of(other).items()}
    return result


def _has_even_items(items: Iterable[Any]) -> bool:
    shapes = (getattr(item, "shape", None) if _is_array(item) else None for item in items)
    first = next(shapes, None)
    return first is not None and all(shape == first for shape in shapes)


def item_of(known: Known) -> Known:
    """Any one of those that iterating over it gives."""
    if isinstance(known, Stream):
        return known.item
    if isinstance(known, Varying):  # what was cut from a list may be ragged
        is_regular = not known.limits and known.form in (Form.ARRAY, Form.INDICES)
        return Varying(known.form) if is_regular else Varying()
    value = known.value if isinstance(known, Same) else None
    items = value if isinstance(value, (list, tuple)) else ()
    if isinstance(value, range) or (items and all(type(item) is int for item in items)):
        return Varying(Form.INDICES)
    is_even = _has_even_items(items)
    # A DataLoader has a scan of its own.
    is_scanned = isinstance(value, torch.utils.data.DataLoader)
    return Varying(Form.ARRAY if is_even or is_scanned else Form.ANY)


def each_of(known: Known) -> Known:
    """Any one of its items, where every turn goes through them all, so that they may differ."""
    if isinstance(known, Same) and isinstance(known.value, (list, tuple)):
        known = tuple(map(same, known.value))
    is_arrays = isinstance(known, tuple) and all(isinstance(part, Varying) for part in known)
    return derived(known) if is_arrays else item_of(known)


def width_of(lower: Known, upper: Known) -> Known:
    """Of a slice. An end that is left out is `Same(None)`."""
    if is_same((lower, upper)):
        low, high = (getattr(end, "value", None) for end in (lower, upper))
        low = 0 if low is None else low
        is_from_start = type(low) is int and type(high) is int and 0 <= low < high
        return Same(plain(upper) - low) if is_from_start else A_SIZE
    terms = _combined(upper, lower, -1)
    return Same(int(terms[1])) if set(terms) == {1} and terms[1] > 0 else Varying()


def sliced(whole: Known, width: Known) -> Known:
    if not isinstance(width, Same):
        return Varying()
    if whole is A_SIZE:
        return A_SIZE
    if isinstance(whole, Varying) and whole.form != Form.ANY:
        return derived(whole, whole.form)
    return Varying() if width is A_SIZE else Varying(Form.LIST, frozenset([width.value]))


def indexed(whole: Known, index: Known) -> Known:
    if whole is A_SIZE:
        return A_SIZE if is_same(index) else Varying()
    if isinstance(index, Same) and isinstance(whole, (tuple, dict)):
        return whole[index.value]
    if isinstance(whole, Same) and not isinstance(whole.value, (list, tuple, range, Mapping)):
        return Varying()
    if isinstance(whole, Same) and isinstance(index, Same):
        return same(whole.value[index.value])
    if isinstance(index, Same) and not isinstance(index.value, numbers.Integral):
        return derived(whole)  # by a key, or with a new axis
    is_integer = _form_of(index) == Form.INDICES and not limits_of(index)  # and so is no mask
    return item_of(whole) if is_integer else Varying()


def _drawn(args: list[Known], keywords: dict[Any, Known], is_torch: bool) -> Known:
    """Random integers. PyTorch's size comes last, and that of NumPy comes third."""
    sizes = [keywords["size"]] if "size" in keywords else args[-1:] if is_torch else args[2:]
    return Varying(Form.INDICES if is_same(tuple(sizes)) else Form.ANY)


def of_library(name: str, args: list[Known], keywords: dict[Any, Known], module: str) -> Known:
    """The result of a function of PyTorch, NumPy or `random`. A method's owner is `args[0]`."""
    rest = (*args[1:], *(known for key, known in keywords.items() if key != "device"))
    if name in ("randint", "randrange"):
        return _drawn(args, keywords, module == "torch")
    if not args or module == "random":
        return Varying()
    if name in _MAKERS + _INDEX_MAKERS:
        form = Form.ARRAY if name in _MAKERS else Form.INDICES
        return Varying(form if is_same((args[0], *rest)) else Form.ANY)
    if name in ("size", "numel", "dim"):
        return A_SIZE if is_fixed(args[0]) and not limits_of(args[0]) else Varying()
    if _BY_FIRST_ARGUMENT.fullmatch(name) or (name == "item" and _form_of(args[0]) == Form.INDICES):
        form = Form.INDICES if _form_of(args[0]) == Form.INDICES else Form.ARRAY
        return derived(args[0], form)
    is_filled = name.endswith("Tensor") and _form_of(args[0]) != Form.INDICES
    is_derived = is_filled or (_BY_ALL_ARGUMENTS.fullmatch(name) and is_same(rest))
    return derived(args[0]) if is_derived else Varying()


def of_transform(transform: Any, image: Known) -> Known:
    """What one of torchvision's makes of a picture."""
    name = type(transform).__name__
    if not type(transform).__module__.startswith("torchvision."):
        return Varying()
    if name == "Compose":
        for part in transform.transforms:
            image = of_transform(part, image)
        return image
    has_both_sides = name == "Resize" and isinstance(transform.size, Sequence)
    if name in _CROPS or (has_both_sides and len(transform.size) == 2):
        return Varying(Form.ARRAY)
    return derived(image) if _OF_PIXELS.fullmatch(name) else Varying()


def of_tokenizer(keywords: dict[Any, Known]) -> Known:
    """What one of Transformers' makes of each text."""
    is_cut, most = (plain(keywords.get(key, Same(None))) for key in ("truncation", "max_length"))
    is_bounded = is_cut is True and most and "return_overflowing_tokens" not in keywords
    return Varying(Form.ARRAY, frozenset([most])) if is_bounded else Varying()
