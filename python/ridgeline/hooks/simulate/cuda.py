"""`torch.cuda` and `torch.accelerator`, for a GPU that is not there."""

from __future__ import annotations

import abc
import collections
import contextlib
import itertools
import os
import sys
import time
import types
from collections.abc import Iterator
from typing import Any

import torch

from ..core.patches import APPLIES, Function, lasting
from . import notes
from .log import MAIN_STREAM, log
from .storages import mapped
from .target import target

numbers = itertools.count(MAIN_STREAM + 1)  # of streams and of events
_Generator = torch.Generator


def device_count() -> int:
    return int(os.environ.get("LOCAL_WORLD_SIZE", 1))


def current_device() -> int:
    return 0


def check_device(device: Any) -> None:
    index = device if isinstance(device, int) else torch.device(device).index
    if index is not None and index > 0:
        notes.refuse(f"it uses cuda:{index}, and a simulated process has only cuda:0")


def _on_stream(kind: str, number: int = 0, stream: int | None = None) -> None:
    log.arrive()
    log.add(kind, number, stream=stream)
    log.leave()


def _synchronize(*_: Any, **__: Any) -> None:
    _on_stream("sync")


class Event:
    def __init__(self, *_: Any, **__: Any) -> None:
        self.number = 0
        self._recorded_s = 0.0

    def record(self, stream: Stream | None = None) -> None:
        self.number, self._recorded_s = next(numbers), time.perf_counter()
        _on_stream("record", self.number, stream.stream_id if stream else None)

    def wait(self, stream: Stream | None = None) -> None:
        _on_stream("wait", self.number, stream.stream_id if stream else None)

    def elapsed_time(self, end: Event) -> float:
        return 1e3 * (end._recorded_s - self._recorded_s)

    def query(self) -> bool:
        return True

    synchronize = _synchronize


class Stream:
    device = torch.device("cuda", 0)
    device_index = 0
    device_type = 1  # CUDA, as c10 numbers it

    def __init__(self, *_: Any, stream_id: int = 0, **__: Any) -> None:
        self.stream_id = self.cuda_stream = stream_id or next(numbers)
        self._outer: list[int] = []

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stream) and other.stream_id == self.stream_id

    def __hash__(self) -> int:
        return self.stream_id

    def __enter__(self) -> Stream:
        self._outer.append(log.thread.stream)
        _set_stream(self)
        return self

    def __exit__(self, *_: object) -> None:
        log.thread.stream = self._outer.pop()

    def record_event(self, event: Event | None = None) -> Event:
        event = event or Event()
        event.record(self)
        return event

    def wait_event(self, event: Event) -> None:
        event.wait(self)

    def is_capturing(self) -> bool:
        return False

    def wait_stream(self, stream: Stream) -> None:
        self.wait_event(stream.record_event())

    def query(self) -> bool:
        return True

    synchronize = _synchronize


def _set_stream(stream: Stream) -> None:
    log.thread.stream = stream.stream_id


@contextlib.contextmanager
def _using_stream(stream: Stream | None) -> Iterator[None]:
    with stream or contextlib.nullcontext():
        yield


class _AnyGenerator(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, _Generator)


class Generator(metaclass=_AnyGenerator):
    """All random numbers come from the CPU."""

    def __new__(cls, device: Any = "cpu") -> Any:
        return _Generator()


class _TensorType(type):
    """Such as `torch.cuda.FloatTensor`."""

    is_cuda = True
    dtype: torch.dtype

    def __call__(cls, *args: Any) -> Any:
        return getattr(torch, cls.__name__)(*args).cuda()

    def __instancecheck__(cls, instance: Any) -> bool:
        return (
            isinstance(instance, torch.Tensor) and instance.is_cuda and instance.dtype == cls.dtype
        )


def _setting_default_type(plain: Function) -> Function:
    def set_default(kind: Any) -> None:
        name = kind if isinstance(kind, str) else f"{kind.__module__}.{kind.__name__}"
        plain(name.replace("cuda.", ""))
        torch.set_default_device("cuda" if "cuda." in name else None)

    return set_default


def _run_on_one_gpu(parallel: Any, *args: Any, **kwargs: Any) -> Any:
    """For DataParallel."""
    if len(parallel.device_ids) > 1:
        notes.refuse("DataParallel needs several GPUs in one process")
    args, kwargs = mapped((args, kwargs), torch.Tensor.cuda)
    return parallel.module(*args, **kwargs)


def _properties(*_: Any, **__: Any) -> Any:
    return types.SimpleNamespace(
        name=target.name,
        major=target.capability // 10,
        minor=target.capability % 10,
        total_memory=target.memory_bytes,
        multi_processor_count=target.sms,
        L2_cache_size=target.l2_bytes,
        max_threads_per_multi_processor=2048,
        regs_per_multiprocessor=65536,
        warp_size=32,
        shared_memory_per_block=48 << 10,
        memory_bus_width=4000,  # bits; only its product with the clock is known
        memory_clock_rate=1000 * target.memory_gb_s,  # kHz
        is_integrated=0,
        gcnArchName=target.name,
        uuid="",
    )


def _memory_stats(*_: Any, **__: Any) -> dict[str, int]:
    allocator = log.allocator
    allocator.settle()
    stats = collections.defaultdict(int)
    for kind in ("allocated", "active", "requested"):
        stats[f"{kind}_bytes.all.current"] = allocator.allocated_bytes
        stats[f"{kind}_bytes.all.peak"] = allocator.peak_bytes
    for when in ("current", "peak"):
        stats[f"reserved_bytes.all.{when}"] = allocator.reserved_bytes
    return stats


def _free_and_total_bytes(*_: Any, **__: Any) -> tuple[int, int]:
    return max(0, target.memory_bytes - log.allocator.reserved_bytes), target.memory_bytes


def _giving(value: Any) -> Any:
    return lambda *_, **__: value


def _replace(modules: list[Any], functions: dict[str, Any]) -> None:
    for module in modules:
        for name, function in functions.items():
            if hasattr(module, name):
                setattr(module, name, function)


def install() -> None:
    # In PyTorch 2.4, Dynamo checks that these two have the abstract bases of the real ones.
    for real, ours in ((torch.cuda.Stream, Stream), (torch.cuda.Event, Event)):
        for base in real.__bases__:
            if isinstance(base, abc.ABCMeta):
                base.register(ours)
    nothing = _giving(None)
    random_state = torch.zeros(16, dtype=torch.uint8)
    functions = {
        "is_available": _giving(True),
        "is_initialized": _giving(True),
        "is_current_stream_capturing": _giving(False),
        "device_count": device_count,
        "get_device_properties": _properties,
        "synchronize": _synchronize,
        "current_stream": lambda *_, **__: Stream(stream_id=log.thread.stream),
        "default_stream": lambda *_, **__: Stream(stream_id=MAIN_STREAM),
        "set_stream": _set_stream,
        "stream": _using_stream,
        "StreamContext": _using_stream,
        "Stream": Stream,
        "Event": Event,
        "memory_stats": _memory_stats,
        "memory_summary": _giving(""),
        "mem_get_info": _free_and_total_bytes,
        "get_memory_info": _free_and_total_bytes,
        "empty_cache": log.allocator.empty_cache,
        "get_rng_state": _giving(random_state),
        "CUDAGraph": type("CUDAGraph", (), {"__init__": _refuse_graph, "replay": nothing}),
        **dict.fromkeys(("current_device", "current_device_index"), current_device),
        **dict.fromkeys(("set_device", "set_device_index"), lambda device: check_device(device)),
        **dict.fromkeys(("_exchange_device", "_maybe_exchange_device", "utilization"), _giving(0)),
        **dict.fromkeys(("init", "_lazy_init", "_lazy_call", "ipc_collect"), nothing),
        **dict.fromkeys(("reset_peak_memory_stats", "reset_accumulated_memory_stats"), nothing),
        **dict.fromkeys(("set_per_process_memory_fraction", "set_sync_debug_mode"), nothing),
        **dict.fromkeys(("range_push", "range_pop", "mark", "initial_seed"), _giving(0)),
    }
    parts = ("cuda", "cuda.memory", "cuda.random", "cuda.nvtx", "accelerator", "accelerator.memory")
    _replace([sys.modules[f"torch.{p}"] for p in parts if f"torch.{p}" in sys.modules], functions)
    _replace([torch.cuda.random], {"_lazy_call": nothing})
    _replace(
        [torch._C],
        {
            "_accelerator_getAccelerator": _giving(torch.device("cuda")),
            "_get_accelerator": _giving(torch.device("cuda")),
            "_accelerator_getDeviceIndex": current_device,
            "_accelerator_exchangeDevice": _giving(0),
            "_accelerator_maybeExchangeDevice": _giving(0),
            "_cuda_setDevice": nothing,
            "_cuda_clearCublasWorkspaces": nothing,
        },
    )
    for kind in ("Float", "Double", "Half", "BFloat16", "Long", "Int", "Short", "Byte", "Bool"):
        name = f"{kind}Tensor"
        members = {"dtype": getattr(torch, name).dtype, "__module__": "torch.cuda"}
        setattr(torch.cuda, name, _TensorType(name, (), members))
    lasting.add(torch, "set_default_tensor_type", _setting_default_type, APPLIES)
    torch.nn.DataParallel.forward = _run_on_one_gpu
    torch.Generator = Generator
    torch.backends.cuda.is_built = _giving(True)
    torch.version.cuda = torch.version.cuda or "12.8"


def _refuse_graph(*_: Any, **__: Any) -> None:
    notes.refuse("it captures a CUDA graph. Turn that off, and use `whatif --apply cuda-graphs`")
