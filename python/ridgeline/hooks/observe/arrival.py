"""Which rank a process is, before its process group can say so.

`init_process_group` returns only once all ranks have called it. Until a process calls it, there is
only its launcher's word.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any
from urllib.parse import parse_qsl, urlparse

import torch.distributed as dist

from ..core.patches import lasting

MAX_RANKS = 1 << 20
_CLAIMED = "RIDGELINE_CLAIMED_RANK"

Place = tuple[int, int]  # a rank, and the world's size


def claim_expected_place() -> Place | None:
    """The launcher's. A process's helpers inherit its variables, so only the first may claim it."""
    place = _place_of(os.environ.get("RANK"), os.environ.get("WORLD_SIZE"))
    if place is None or os.environ.get(_CLAIMED) == str(place):
        return None
    os.environ[_CLAIMED] = str(place)
    return place


def watch_arrival(on_arrival: Callable[[int, int], None]) -> None:
    """Jobs import `init_process_group` by name, so this patches the two calls that it waits in."""

    def note_rendezvous(url: str, rank: Any = -1, world_size: Any = -1, **_: Any) -> None:
        query = dict(parse_qsl(urlparse(str(url)).query))
        rank, world_size = (
            query.get(name, os.environ.get(name.upper())) if given == -1 else given
            for name, given in (("rank", rank), ("world_size", world_size))
        )
        note_group(world_size, rank)

    def note_group(group_size: Any = -1, group_rank: Any = -1, *_: Any, **__: Any) -> None:
        if not dist.is_initialized() and (place := _place_of(group_rank, group_size)):
            on_arrival(*place)

    lasting.before(dist.distributed_c10d, "rendezvous", note_rendezvous)
    lasting.before(dist.distributed_c10d, "_new_process_group_helper", note_group)


def _place_of(rank: Any, world_size: Any) -> Place | None:
    try:
        rank, world_size = int(rank), int(world_size)
    except (TypeError, ValueError):
        return None
    return (rank, world_size) if 0 <= rank < world_size and 1 < world_size <= MAX_RANKS else None
