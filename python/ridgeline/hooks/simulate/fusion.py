"""`torch.compile`: the code runs eagerly, and its memory-bound ops are joined as Inductor would.

An op joins the group that made one of its inputs, until a product or another library's kernel comes
between. A group reads its inputs once, and writes only what something else reads. What only the
backward pass's groups read is computed again there, from the group's input.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from ..core.state import is_in_backward
from . import notes
from .calls import call_of
from .device import device
from .log import Entry, log
from .shapes import Layout, layout_of, made_from
from .storages import fake_of

_UNFUSED = ("mm", "mv", "convolution", "attention", "rnn", "_foreach_", "_fused_", "sort", "::")
_LIMITS = (
    "torch.compile is modelled by joining the eager ops, which is rougher than the rest. The peak "
    "of memory is that of eager code, which is usually higher, and no CUDA graphs are assumed."
)


class _Flow(NamedTuple):
    launches: range  # its places among the step's entries
    reads: dict[int, Layout]  # by storage
    writes: dict[int, Layout]
    is_fusible: bool
    is_backward: bool
    passes: int  # over its input


@dataclass(eq=False)
class _Group:
    flows: list[_Flow] = field(default_factory=list)
    reads: dict[int, Layout] = field(default_factory=dict)
    writes: dict[int, Layout] = field(default_factory=dict)


_flows: list[_Flow] = []


def _size(layout: Layout) -> int:
    return torch.Size(layout.shape).numel() * layout.dtype.itemsize


def _note_flow(name: str, launches: range, inputs: list[Any], results: list[Any]) -> None:
    def by_storage(tensors: list[Any]) -> dict[int, Layout]:
        return {fake.number: layout_of(t) for t in tensors if (fake := fake_of(t)) is not None}

    is_fusible = log.is_compiled() and not any(part in name for part in _UNFUSED)
    reads = by_storage(inputs[1:] if name == "embedding" else inputs)
    is_backward = is_in_backward()
    passes = 2 if "batch_norm" in name else 1
    _flows.append(_Flow(launches, reads, by_storage(results), is_fusible, is_backward, passes))


def _groups_of(flows: list[_Flow]) -> list[_Group]:
    groups: list[_Group] = []
    open_makers: dict[int, _Group] = {}
    for before, flow in zip([None, *flows], flows):
        if not flow.is_fusible or (before and before.is_backward != flow.is_backward):
            open_makers.clear()
        makers = [open_makers[storage] for storage in flow.reads if storage in open_makers]
        if not makers:
            groups.append(_Group())
        group = max(makers, key=lambda maker: maker.flows[-1].launches.start, default=groups[-1])
        group.flows.append(flow)
        group.reads.update({s: layout for s, layout in flow.reads.items() if s not in group.writes})
        group.writes.update(flow.writes)
        if flow.is_fusible:
            open_makers.update(dict.fromkeys(flow.writes, group))
    return groups


def fuse(entries: list[Entry]) -> list[Entry]:
    """Of the step that has just ended."""
    groups = _groups_of(_flows)
    _flows.clear()
    readers: dict[int, list[_Flow]] = defaultdict(list)
    for group in groups:
        for storage in group.reads:
            readers[storage].append(group.flows[0])
    sources: dict[int, tuple[int, Layout]] = {}  # of what is computed again
    replaced: dict[int, Entry | None] = {}
    for group in (group for group in groups if group.flows[0].is_fusible):
        reads = dict(sources.get(storage, (storage, kept)) for storage, kept in group.reads.items())
        largest = max(reads.items(), key=lambda read: _size(read[1]), default=None)
        writes = []
        for storage, layout in group.writes.items():
            is_only_saved = not group.flows[0].is_backward and all(
                reader.is_fusible and reader.is_backward for reader in readers[storage]
            )
            if not readers[storage]:
                writes += [layout] if storage in group.flows[-1].writes else []
            elif is_only_saved and largest and _size(layout) >= _size(largest[1]):
                sources[storage] = largest
            else:
                writes.append(layout)
        again = [largest[1]] if largest and any(flow.passes > 1 for flow in group.flows) else []
        with device.off():
            call = call_of("", made_from([*reads.values(), *again, *writes]))
        places = [place for flow in group.flows for place in flow.launches]
        replaced.update(dict.fromkeys(places))
        number = log.number_of({**call, "name": "triton_poi_fused"})
        replaced[places[-1]] = ("launch", number, *entries[places[-1]][2:])
    kept = (replaced.get(place, entry) for place, entry in enumerate(entries))
    return [entry for entry in kept if entry is not None]


def _compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def run(*args: Any, **kwargs: Any) -> Any:
        notes.note("compile", _LIMITS)
        device.on_flow = _note_flow
        with log.compiling():
            return function(*args, **kwargs)

    return run


def _compile(model: Any = None, **options: Any) -> Any:
    if model is None:
        return functools.partial(_compile, **options)
    if options.get("disable") or options.get("backend") in ("eager", "aot_eager"):
        return model
    if not isinstance(model, torch.nn.Module):
        return _compiled(model)
    model._compiled_call_impl = _compiled(model._call_impl)
    model.__dict__["_orig_mod"] = model
    return model


def install() -> None:
    torch.compile = _compile
