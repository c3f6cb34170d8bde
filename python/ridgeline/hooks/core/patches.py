"""The one owner of all patches to other people's classes and modules.

Patches to one attribute are layers around the original. Their order is stated, and any of them can
be taken out without disturbing the rest.
"""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

Function = Callable[..., Any]
Layer = Callable[[Function], Function]

# Of layers, from the original outwards.
APPLIES, MARKS, OBSERVES = range(3)

_lock = threading.RLock()


class _Stack:
    def __init__(self, owner: Any, name: str) -> None:
        self._owner, self._name = owner, name
        self._original = self._installed = vars(owner).get(name)  # None if it is inherited
        self.layers: list[tuple[int, Layer]] = []

    def is_on_top(self) -> bool:
        return vars(self._owner).get(self._name) is self._installed

    def install(self) -> None:
        if not self.is_on_top():
            return  # someone else has patched over ours, and still calls it
        owner, name = self._owner, self._name

        def inherited(instance: Any, /, *args: Any, **kwargs: Any) -> Any:
            return getattr(super(owner, instance), name)(*args, **kwargs)

        function = self._original
        for _, layer in sorted(self.layers, key=lambda entry: entry[0]):
            like = function or getattr(owner, name)
            function = functools.wraps(like)(layer(function or inherited))
        if function is not None:
            setattr(owner, name, function)
        elif self._installed is not None:
            delattr(owner, name)
        self._installed = function


_stacks: dict[tuple[Any, str], _Stack] = {}


class Patches:
    """Patches that are undone together."""

    def __init__(self) -> None:
        self._made: list[tuple[_Stack, tuple[int, Layer]]] = []

    def add(self, owner: Any, name: str, layer: Layer, order: int = OBSERVES) -> None:
        """`layer` is given the function so far, and returns the one to put in its place."""
        with _lock:
            stack = _stacks.get((owner, name))
            if stack is None or not stack.is_on_top():
                stack = _stacks[owner, name] = _Stack(owner, name)
            self._made.append((stack, (order, layer)))
            stack.layers.append((order, layer))
            stack.install()

    def before(self, owner: Any, name: str, act: Function, order: int = OBSERVES) -> None:
        """Has `act` called first, with the same arguments."""

        def layer(plain: Function) -> Function:
            def patched(*args: Any, **kwargs: Any) -> Any:
                act(*args, **kwargs)
                return plain(*args, **kwargs)

            return patched

        self.add(owner, name, layer, order)

    def undo(self) -> None:
        with _lock:
            self._take_out()
            self._made.clear()

    def suspend(self) -> None:
        with _lock:
            self._take_out()

    def resume(self) -> None:
        with _lock:
            for stack, entry in self._made:
                if entry not in stack.layers:
                    stack.layers.append(entry)
                    stack.install()

    @contextlib.contextmanager
    def suspended(self) -> Iterator[None]:
        self.suspend()
        try:
            yield
        finally:
            self.resume()

    def _take_out(self) -> None:
        for stack, entry in self._made:
            if entry in stack.layers:
                stack.layers.remove(entry)
                stack.install()


lasting = Patches()  # those that stay for the life of the process

Override = tuple[dict[str, Any], str, Any]  # an object's attributes, a name, and a value for it
_ABSENT = object()


@contextlib.contextmanager
def overriding(overrides: Sequence[Override]) -> Iterator[None]:
    """For a while. What the job itself assigns meanwhile stays."""
    originals = [fields.get(name, _ABSENT) for fields, name, _ in overrides]
    for fields, name, value in overrides:
        fields[name] = value
    try:
        yield
    finally:
        for (fields, name, value), original in zip(overrides, originals):
            if fields.get(name, _ABSENT) is not value:
                continue
            if original is _ABSENT:
                del fields[name]
            else:
                fields[name] = original
