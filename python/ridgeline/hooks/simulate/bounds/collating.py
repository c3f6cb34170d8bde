"""Gives a DataLoader's `collate_fn` a sample that is far longer, to see what becomes of it."""

from __future__ import annotations

import enum
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch

from ..samples import is_flat, leaves_of, names_file, shape_of, size_of

_FACTORS = (1024, 64, 8, 2)
_MAX_ELEMENTS = 1 << 22
_MAX_CHARACTERS = 1 << 18
# What PyTorch and NumPy say as they stack parts of unequal size.
_UNEQUAL = re.compile(
    "to be equal size|should be of equal size|expected sequence of length|"
    "must have the same shape|inhomogeneous shape"
)


class Outcome(enum.IntEnum):
    GROWS = enum.auto()  # or may
    FAILS = enum.auto()  # so the samples of one batch must all be of one size
    STAYS = enum.auto()  # it is cut or resized


def _stretched_leaf(leaf: Any, length: int, factor: int) -> Any:
    """Along each axis of that length. A number that equals it may be the length itself."""
    shape = shape_of(leaf)
    if type(leaf) is int and leaf == length:
        return leaf * factor
    if length not in shape:
        return leaf
    if isinstance(leaf, (str, bytes, list)):
        return leaf * factor
    wanted = tuple(n * factor if n == length else n for n in shape)
    if not hasattr(leaf, "shape"):
        return leaf.resize(wanted)  # a picture
    for axis in (axis for axis, n in enumerate(shape) if n == length):
        is_tensor = isinstance(leaf, torch.Tensor)
        leaf = leaf.repeat_interleave(factor, axis) if is_tensor else leaf.repeat(factor, axis)
    return leaf


def _changed(sample: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(sample, Mapping):
        return {key: _changed(part, change) for key, part in sample.items()}
    if isinstance(sample, (list, tuple)) and not is_flat(sample):
        parts = [_changed(part, change) for part in sample]
        return getattr(sample, "_make", type(sample))(parts)
    return change(sample)


def _with_longer_lists(sample: Any) -> Iterator[Any]:
    """A list within a sample, as of frames or of boxes, may have any number of items."""
    parts = dict(sample if isinstance(sample, Mapping) else enumerate(sample))
    for key, part in parts.items():
        if isinstance(part, list) and not is_flat(part):
            longer = {**parts, key: part * 2 if part else [object()]}
            yield longer if isinstance(sample, Mapping) else type(sample)(longer.values())


def _stretched(sample: Any, length: int, leaves: list[Any]) -> Any:
    most = _MAX_CHARACTERS if any(isinstance(leaf, str) for leaf in leaves) else _MAX_ELEMENTS

    def is_small(factor: int) -> bool:
        return all(
            size_of(leaf) * factor ** shape_of(leaf).count(length) <= most for leaf in leaves
        )

    factor = next(filter(is_small, _FACTORS), _FACTORS[-1])

    def change(leaf: Any) -> Any:
        is_chosen = any(leaf is chosen for chosen in leaves)
        return _stretched_leaf(leaf, length, factor) if is_chosen else leaf

    return _changed(sample, change)


def _outcome(collate: Any, sample: Any, longer: Any, *, counts_text: bool = True) -> Outcome | None:
    """None if it fails for another reason."""

    def size(first: Any) -> int:
        batch = collate([_changed(part, lambda leaf: leaf) for part in (first, sample)])
        return sum(size_of(x) for x in leaves_of(batch) if counts_text or not isinstance(x, str))

    usual = size(sample)
    try:
        return Outcome.STAYS if size(longer) == usual else Outcome.GROWS
    except Exception as error:  # whatever the job's own function raises
        return Outcome.FAILS if _UNEQUAL.search(str(error)) else None


def _is_whole_number(leaf: Any) -> bool:
    return type(leaf) is int or (shape_of(leaf) == () and "int" in str(getattr(leaf, "dtype", "")))


def _outcomes(collate: Any, sample: Any) -> Iterator[Outcome]:
    leaves = list(leaves_of(sample))
    for length in {n for leaf in leaves for n in shape_of(leaf)}:
        # Parts of one length may have to agree, as tokens and their mask do, or be so by chance.
        group = [x for x in leaves if length in shape_of(x) or (type(x) is int and x == length)]
        counts_text = not all(map(names_file, group))
        longer = _stretched(sample, length, group)
        has_grown = size_of(longer) > size_of(sample)
        together = has_grown and _outcome(collate, sample, longer, counts_text=counts_text)
        yield together or Outcome.GROWS
        for leaf in group if len(group) > 1 else ():
            longer = _stretched(sample, length, [leaf])
            yield (
                _outcome(collate, sample, longer, counts_text=not names_file(leaf)) or Outcome.STAYS
            )
    for number in filter(_is_whole_number, leaves):  # it may be a length to cut a padded row to
        larger = _changed(sample, lambda leaf, at=number: 2 * leaf + 1 if leaf is at else leaf)  # type: ignore[misc]
        if _outcome(collate, sample, larger) == Outcome.GROWS:
            yield Outcome.GROWS
    for longer in _with_longer_lists(sample) if isinstance(sample, (Mapping, tuple, list)) else ():
        yield _outcome(collate, sample, longer) or Outcome.GROWS


def of_longer_sample(collate: Any, sample: Any) -> Outcome:
    """The worst that happens to a batch, if any part of this sample is longer."""
    try:
        return min(_outcomes(collate, sample), default=Outcome.STAYS)
    except Exception:  # a part that cannot be stretched, or a function that needs a whole batch
        return Outcome.GROWS


def batch_of(collate: Any, sample: Any) -> Any:
    """Of a copy, since the function may take entries out of it."""
    return collate([_changed(sample, lambda leaf: leaf)])


def cuts(collate: Any, sample: Any) -> bool:
    """Whether a batch holds less than the sample's longest row, as when padding is trimmed."""

    def longest(value: Any) -> int:
        rows = (leaf for leaf in leaves_of(value) if is_flat(leaf) or hasattr(leaf, "shape"))
        return max(map(size_of, rows), default=0)

    try:
        return longest(batch_of(collate, sample)) < longest(sample)
    except Exception:  # it needs a whole batch
        return False
