"""Whether a later epoch may get other batches from a loader, as under a curriculum."""

from __future__ import annotations

import ast
import dis
import inspect
from collections.abc import Iterator
from typing import Any

from torch.utils.data import Dataset

from ...observe.frames import owner_of
from ..run_length import loops, running_loop
from .changes import assigned_in, possible_changes


def _makers(maker: Any, depth: int = 3) -> Iterator[Any]:
    """With the datasets and the transforms that it holds."""
    yield maker
    for value in getattr(maker, "__dict__", {}).values() if depth else ():
        for part in value[:16] if isinstance(value, list) else [value]:
            if isinstance(part, Dataset) or callable(part):
                yield from _makers(part, depth - 1)


def _settings_of(maker: Any) -> Iterator[str]:
    """Its attributes that are numbers or transforms, and the variables that its own code reads."""
    for name, value in getattr(maker, "__dict__", {}).items():
        if isinstance(value, (int, float)) or callable(value):
            yield f".{name}"
    for function in (
        maker,
        *(getattr(maker, n, None) for n in ("__getitem__", "__iter__", "__call__")),
    ):
        function = getattr(function, "__func__", function)
        if inspect.isfunction(function) and owner_of(function.__code__.co_filename) == "user":
            yield from function.__code__.co_freevars
            for step in dis.get_instructions(function):
                if step.opname == "LOAD_GLOBAL":
                    yield step.argval


def _changing_setting(loader: Any) -> str:
    """The name of one that goes into its batches, and that the job assigns as it runs; or ""."""
    changing = {change.name for change in possible_changes() if not change.is_in_place}
    for loop in loops():
        changing.update(*(assigned_in(node) for node, _ in running_loop(loop.place)))
    makers = [*_makers(loader.dataset), *_makers(loader.collate_fn), loader.batch_sampler]
    names = {name for maker in makers for name in _settings_of(maker)}
    return min(names & changing, default="").lstrip(".")


def is_made_by_turn() -> bool:
    """Whether the call under way is in a loop of the job's, and names what that loop assigns."""
    own = (loop.place for loop in loops() if owner_of(loop.place[0]) == "user")
    for loop, frame in (running for place in own for running in running_loop(place)):
        nodes = (node for line in loop.body for node in ast.walk(line))
        for call in (node for node in nodes if isinstance(node, ast.Call)):
            names = {node.id for node in ast.walk(call) if isinstance(node, ast.Name)}
            is_running = (
                loop.lineno < call.lineno <= frame.f_lineno <= (call.end_lineno or call.lineno)
            )
            if is_running and names & assigned_in(loop):
                return True
    return False


def later_change(loader: Any) -> str:
    """What the job does that may make a later epoch's batches larger. Empty if nothing."""
    if getattr(loader, "_is_made_in_loop", False):
        return "makes another DataLoader in each turn of a loop"
    setting = _changing_setting(loader)
    return setting and f"assigns `{setting}`, which goes into its batches"
