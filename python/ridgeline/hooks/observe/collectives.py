"""Asks PyTorch how far a rank's collectives have come. It runs beside the job, on another thread.

The flight recorder knows which calls are pending, NCCL's among them. Its status is read without a
lock, and a dump queries CUDA events, so both wait until the rank has stood still for a while.
"""

from __future__ import annotations

import contextlib
import json
import os
from typing import Any

import torch
import torch.distributed as dist

from ..core import state

# NCCL has a recorder of its own. The others share one, from PyTorch 2.8 on.
RECORDERS = {"nccl": "_dump_nccl_trace_json", "others": "_dump_fr_trace_json"}


def read_groups() -> list[dict[str, Any]]:
    """Each has the count of the calls that this rank has issued in it, if its backend keeps one."""
    groups = []
    for group, ranks in dict(dist.distributed_c10d._world.pg_group_ranks).items():
        if not isinstance(group, dist.ProcessGroup):  # one that this rank is no member of
            continue
        issued = None
        with contextlib.suppress(RuntimeError):
            issued = group._get_sequence_number_for_group()
        is_default = group is dist.GroupMember.WORLD
        groups.append(
            {
                "name": group.group_name,
                "description": "default_pg" if is_default else group.group_desc,
                "members": [] if is_default else list(ranks),
                "issued": issued,
                "is_nccl": group.name() == "nccl",
            }
        )
    return groups


def read_statuses() -> dict[str, Any]:
    """For each recorder that has seen a call, its groups' last enqueued and completed ones."""
    statuses = {}
    for name, function in RECORDERS.items():
        dump = getattr(torch._C._distributed_c10d, function, None)
        if dump and (status := json.loads(dump(False, False)).get("pg_status")):
            statuses[name] = status
    return statuses


def dump_if_pending(statuses: dict[str, Any], stem: str) -> list[str]:
    """Leaves STEM.NAME for each recorder with a call in flight, and returns their names."""
    names = [
        name
        for name, groups in statuses.items()
        if any(
            group["last_enqueued_collective"] != group["last_completed_collective"]
            for group in groups.values()
        )
    ]
    for name in names:
        for gpu in state.gpus()[:1]:  # or this thread could make a context on the first GPU
            torch.cuda.set_device(gpu)
        with open(f"{stem}.calls", "wb") as file:
            file.write(getattr(torch._C._distributed_c10d, RECORDERS[name])(True, False))
        os.replace(f"{stem}.calls", f"{stem}.{name}")
    return names
