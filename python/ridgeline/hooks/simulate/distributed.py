"""One process stands for all the ranks. Its collectives are logged, and go nowhere."""

from __future__ import annotations

import os
from typing import Any

import torch
import torch.distributed as dist

from ..core.imports import when_imported
from ..core.patches import APPLIES, Function, lasting
from . import cuda, notes, transfers, values
from .calls import call_of, size_bytes
from .device import handlers
from .log import MAIN_STREAM, log
from .storages import Place, adopt, fake_of, tensors_in

_NCCL_STREAM = MAIN_STREAM - 1
_NAMES = {
    "allgather": "all_gather",
    "reducescatter": "reduce_scatter",
    "allreduce": "all_reduce",
    "alltoall": "all_to_all",
    "broadcast": "broadcast",
}
_IN_PLACE = """allreduce_ allreduce_coalesced_ broadcast_ allgather_ _allgather_base_
allgather_into_tensor_coalesced_ reduce_scatter_ _reduce_scatter_base_
reduce_scatter_tensor_coalesced_ alltoall_ alltoall_base_ reduce_ gather_ scatter_ barrier"""
_FUNCTIONAL = """all_reduce all_reduce_ all_gather_into_tensor reduce_scatter_tensor
all_to_all_single broadcast"""

world_size = 1
_tensor_ways = 1


def replicas() -> int:
    """The groups of ranks that each take a batch of their own."""
    return max(1, world_size // _tensor_ways)


def is_sharded(module: torch.nn.Module) -> bool:
    """By either FSDP, or by DeepSpeed."""
    if hasattr(type(module), "zero_optimization"):
        return bool(module.zero_optimization())
    return hasattr(module, "_get_fsdp_state") or hasattr(module, "_is_root")


def _log(op_name: str, written: list[Any], read: list[Any], ranks: int, *, waits: bool) -> None:
    """On NCCL's stream, after what is queued. What next touches its tensors waits for it."""
    name = next((v for k, v in _NAMES.items() if k in op_name.replace("_", "")), "broadcast")
    fakes = [fake for t in (*written, *read) if (fake := fake_of(t)) and fake.place is Place.GPU]
    if not fakes or ranks < 2:
        return
    log.arrive()
    transfers.wait_for_collectives(fakes)
    whole_bytes = max(sum(map(size_bytes, side)) for side in (written, read))
    call = call_of(f"nccl:{name}", read[:1], kind="collective", ranks=ranks, bytes=whole_bytes)
    ready, done = next(cuda.numbers), next(cuda.numbers)
    log.add("record", ready)
    log.add("wait", ready, stream=_NCCL_STREAM)
    log.note_sequence(False)
    log.launch(log.number_of(call), stream=_NCCL_STREAM)
    log.add("record", done, stream=_NCCL_STREAM)
    if waits:
        log.add("wait", done)
    for fake in () if waits else fakes:
        fake.event = done
    log.leave()


def _gather_values(written: list[Any], read: list[Any]) -> None:
    """Every rank is taken to hold what this one does."""
    for to in written:
        source = read[0]
        fits = source.numel() > 0 and to.numel() % source.numel() == 0 and values.is_small(to)
        copies = None
        if len(read) == 1 and fits and (known := values.known(source)) is not None:
            copies = known.flatten().repeat(to.numel() // source.numel()).view(to.shape)
        if (fake := fake_of(to)) is not None:
            values.write(to, fake, copies)
        elif copies is not None:
            to.copy_(copies)


def _in_place(op: Any, *args: Any, **kwargs: Any) -> Any:
    from torch._C._distributed_c10d import _create_work_from_future

    given = dict(zip((argument.name for argument in op._schema.arguments), args), **kwargs)
    written = tensors_in(args[0])
    read = tensors_in(args[1]) or written
    if "gather" in op.name():
        _gather_values(written, read)
    if "barrier" not in op.name():
        ranks = dist.ProcessGroup.unbox(given["process_group"]).size()
        _log(op.name(), written, read, ranks, waits=given.get("async_op") is False)
    future = torch.futures.Future()
    future.set_result(written)
    work = _create_work_from_future(future).boxed()
    return work if len(op._schema.returns) == 1 else (args[0], work)


def _functional(op: Any, source: torch.Tensor, *args: Any) -> torch.Tensor:
    fake = fake_of(source)
    result = op(source, *args)
    if fake is not None:
        adopt(result, fake.place)
        if "gather" in op.name() or result.shape == source.shape:
            _gather_values([result], [source])
        group = dist.distributed_c10d._resolve_process_group(args[-1])
        _log(op.name(), [result], [source], group.size(), waits=False)
    return result


def _refuse_peer(*_: Any, **__: Any) -> None:
    notes.refuse("its ranks send to each other, as in a pipeline, so one cannot stand for all")


def _joining(plain: Function) -> Function:
    def join(*args: Any, **kwargs: Any) -> None:
        global world_size
        from torch.testing._internal.distributed.fake_pg import FakeStore

        given = args[3] if len(args) > 3 else kwargs.get("world_size", -1)
        world_size = given if given > 0 else int(os.environ.get("WORLD_SIZE", 1))
        plain("fake", store=FakeStore(), rank=0, world_size=world_size)

    return join


def _new_group(plain: Function) -> Function:
    def make(ranks: Any = None, *_: Any, **__: Any) -> Any:
        return plain(ranks)

    return make


def _note_tensor_ways(_style: Any, _module: Any, mesh: Any) -> None:
    global _tensor_ways
    _tensor_ways = mesh.size()


def _watch_styles(style: Any) -> None:
    lasting.before(style.ColwiseParallel, "_apply", _note_tensor_ways)


def _skip_sharded_saves(checkpoint: Any) -> None:
    """They would check that the other ranks' shards are there. They take no memory on the GPU."""
    checkpoint.save = lambda *_, **__: None


def _spawn(function: Function, args: Any = (), nprocs: int = 1, *_: Any, **__: Any) -> None:
    os.environ["LOCAL_WORLD_SIZE"] = str(nprocs)
    function(0, *args)


def _gather_object(objects: list[Any], own: Any, *_: Any, **__: Any) -> None:
    objects[:] = [own] * len(objects)


def install() -> None:
    if not dist.is_available():
        return
    handlers.update({f"c10d::{name}": _in_place for name in _IN_PLACE.split()})
    handlers.update({f"_c10d_functional::{name}": _functional for name in _FUNCTIONAL.split()})
    handlers["_c10d_functional::wait_tensor"] = lambda _, tensor: tensor
    handlers.update({f"c10d::{name}": _refuse_peer for name in ("send", "recv_")})
    for module in (dist, dist.distributed_c10d, dist.device_mesh):
        lasting.add(module, "init_process_group", _joining, APPLIES)
        lasting.add(module, "new_group", _new_group, APPLIES)
    for module in (dist, dist.distributed_c10d):
        module.all_gather_object = _gather_object
        module.broadcast_object_list = module.barrier = lambda *_, **__: None
    dist._verify_params_across_processes = lambda *_: None
    dist.Logger.set_runtime_stats_and_log = lambda _: None  # it can time only real devices
    torch.multiprocessing.spawn = _spawn
    when_imported("torch.distributed.tensor.parallel.style", _watch_styles)
    when_imported("torch.distributed.checkpoint", _skip_sharded_saves)
