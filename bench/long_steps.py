"""Writes a trace of data-parallel training that reduces each gradient by itself.

It is unlike the GPT-2 trace in all that costs time to analyse: a step has thousands of small
kernels and hundreds of collectives, events are short because they have no shapes, and every
allocation is recorded. The times are made up, so it serves only to measure speed.
"""

from __future__ import annotations

import json
import random
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

LAYERS = 200
STEPS = 5
PROCESS, MAIN_THREAD, AUTOGRAD_THREAD = 2412345, 2412345, 2412399
COMPUTE_STREAM, COLLECTIVE_STREAM = 7, 14
DEVICE = {"id": 0, "name": "Tesla V100-SXM2-32GB", "totalGlobalMem": 32 << 30, "numSms": 80}
ALL_REDUCE = "ncclKernel_AllReduce_RING_LL_Sum_float(ncclWorkElem)"
COPY = "Memcpy DtoD (Device -> Device)"


def elementwise(functor: str) -> str:
    inner = f"at::native::binary_internal::{functor}<float>"
    types = f"at::native::BinaryFunctor<float, float, float, {inner} >, at::detail::Array<char*, 3>"
    return f"void at::native::vectorized_elementwise_kernel<4, {types} >(int, {types})"


class Profiler:
    """Keeps the host's clock and each stream's, and writes events as PyTorch 1.13 does."""

    def __init__(self) -> None:
        self.host_events: list[str] = []
        self.allocator_events: list[str] = []
        self.cuda_events: list[str] = []
        self.thread = MAIN_THREAD
        self.now_us = 1_700_000_000_000_000
        self.busy_until_us = {COMPUTE_STREAM: 0, COLLECTIVE_STREAM: 0}
        self.last_id = 0
        self.allocated_bytes = 4 << 30
        self.random = random.Random(0)

    def event(self, phase: str, category: str, name: str, **members: object) -> str:
        head = {"ph": phase, "cat": category, "name": name, "pid": PROCESS, "tid": self.thread}
        args = members.pop("args", None)
        text = json.dumps(head | members)[1:-1].replace(' "ts"', '\n    "ts"')
        if args:
            text += f',\n    "args": {{\n      {json.dumps(args)[1:-1]}\n    }}'
        return f"\n  {{\n    {text}\n  }}"

    def new_id(self) -> int:
        self.last_id += 1
        return self.last_id

    def work(self, usual_us: int) -> None:
        self.now_us += self.random.randint(usual_us // 2 + 1, usual_us * 3 // 2 + 1)

    @contextmanager
    def op(self, name: str, category: str = "cpu_op") -> Iterator[None]:
        self.work(8)
        start_us, place = self.now_us, len(self.host_events)
        args = {"External id": self.new_id(), "Ev Idx": place}
        self.host_events.append("")
        yield
        self.work(4)
        self.host_events[place] = self.event(
            "X", category, name, ts=start_us, dur=self.now_us - start_us, args=args
        )

    def views(self, *names: str) -> None:
        """Ops that launch nothing, each inside the one before."""
        if names:
            with self.op(names[0]):
                self.views(*names[1:])

    def allocate(self, address: int, size_bytes: int) -> None:
        self.work(2)
        self.allocated_bytes += size_bytes
        args = {
            "Ev Idx": len(self.allocator_events),
            "Device Type": 1,
            "Device Id": 0,
            "Addr": (1 << 46) + (address << 23),
        }
        args |= {"Bytes": size_bytes, "Total Allocated": self.allocated_bytes}
        args |= {"Total Reserved": 12 << 30}
        self.allocator_events.append(
            self.event("i", "cpu_instant_event", "[memory]", s="t", ts=self.now_us, args=args)
        )

    def call(self, name: str, usual_us: int = 1) -> int:
        self.work(2)
        start_us, number = self.now_us, self.new_id()
        self.work(usual_us)
        args = {"External id": number, "cbid": 211, "correlation": number}
        self.cuda_events += [
            self.event(
                "X", "cuda_runtime", name, ts=start_us, dur=self.now_us - start_us, args=args
            ),
            self.event("s", "ac2g", "ac2g", id=number, ts=start_us),
        ]
        return number

    def launch(self, kernel: str, usual_us: int, stream: int = COMPUTE_STREAM) -> None:
        number = self.call("cudaMemcpyAsync" if kernel == COPY else "cudaLaunchKernel", 8)
        start_us = max(self.now_us + 2, self.busy_until_us[stream] + 1)
        took_us = self.random.randint(usual_us * 9 // 10, usual_us * 11 // 10)
        self.busy_until_us[stream] = start_us + took_us
        args: dict[str, object] = {"External id": number, "queued": 0, "device": 0, "context": 1}
        args |= {"stream": stream, "correlation": number}
        if kernel == COPY:
            args |= {"bytes": 1 << 20, "memory bandwidth (GB/s)": 1048.576 / took_us}
        else:
            args |= {"registers per thread": 32, "shared memory": 0, "blocks per SM": 12.8}
            args |= {"warps per SM": 51.2, "grid": [1024, 1, 1], "block": [128, 1, 1]}
            args |= {"est. achieved occupancy %": 80}
        category = "gpu_memcpy" if kernel == COPY else "kernel"
        self.cuda_events += [
            self.event(
                "X", category, kernel, pid=0, tid=stream, ts=start_us, dur=took_us, args=args
            ),
            self.event("f", "ac2g", "ac2g", pid=0, tid=stream, id=number, ts=start_us, bp="e"),
        ]

    def compute(self, op: str, kernel: str, usual_us: int) -> None:
        with self.op(op):
            self.launch(kernel, usual_us)

    def wait(self, stream: int, other: int) -> None:
        self.call("cudaStreamWaitEvent")
        self.busy_until_us[stream] = max(self.busy_until_us[stream], self.busy_until_us[other])


def multiply(profiler: Profiler, kernel: str, address: int) -> None:
    profiler.views("aten::t", "aten::transpose", "aten::as_strided")
    with profiler.op("aten::mm"):
        profiler.allocate(address, 5 << 20)
        profiler.call("cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags")
        profiler.launch(kernel, 130)


def pointwise(profiler: Profiler, op: str, functor: str) -> None:
    with profiler.op(op):
        profiler.allocate(0, 2 << 20)
        profiler.views("aten::as_strided")
        profiler.launch(elementwise(functor), 18)
    profiler.allocate(0, -2 << 20)


def reduce_gradient(profiler: Profiler) -> None:
    with profiler.op("aten::clone"):
        profiler.views("aten::empty_like", "aten::empty")
        profiler.allocate(1, 1 << 20)
        profiler.compute("aten::copy_", COPY, 5)
    with profiler.op("c10d::allreduce_"), profiler.op("record_param_comms"):
        profiler.call("cudaStreamIsCapturing")
        profiler.wait(COLLECTIVE_STREAM, COMPUTE_STREAM)
        with profiler.op("nccl:all_reduce", "user_annotation"):
            profiler.launch(ALL_REDUCE, 170, COLLECTIVE_STREAM)
            profiler.call("cudaStreamWaitEvent")
    with profiler.op("record_param_comms"):
        profiler.wait(COMPUTE_STREAM, COLLECTIVE_STREAM)
    for _ in range(2):
        profiler.call("cudaEventQuery")
    profiler.allocate(1, -1 << 20)


def train(profiler: Profiler) -> None:
    parameters = 2 * LAYERS
    with profiler.op("Optimizer.zero_grad#SGD.zero_grad", "user_annotation"):
        for _ in range(parameters):
            with profiler.op("aten::zero_"):
                profiler.compute("aten::fill_", elementwise("FillFunctor"), 3)
    for layer in range(LAYERS):
        multiply(profiler, "volta_sgemm_128x64_tn", 4 + layer)
        pointwise(profiler, "aten::add", "CUDAFunctor_add")
        pointwise(profiler, "aten::mul", "MulFunctor")
        pointwise(profiler, "aten::sub", "CUDAFunctor_add")

    profiler.thread = AUTOGRAD_THREAD
    with profiler.op("autograd::engine::evaluate_function: CompiledFunctionBackward"):
        for layer in reversed(range(LAYERS)):
            multiply(profiler, "volta_sgemm_128x32_nn", 2)
            multiply(profiler, "volta_sgemm_128x32_nt", 3)
            for op, functor in (
                3 * [("aten::mul", "MulFunctor")] + [("aten::sum", "SumFunctor")] * 2
            ):
                pointwise(profiler, op, functor)
            for address in 2, 3, 4 + layer:
                profiler.allocate(address, -5 << 20)
        for _ in range(parameters):
            reduce_gradient(profiler)
    for _ in range(parameters):
        with (
            profiler.op("autograd::engine::evaluate_function: torch::autograd::AccumulateGrad"),
            profiler.op("torch::autograd::AccumulateGrad"),
        ):
            profiler.compute("aten::add_", elementwise("CUDAFunctor_add"), 8)

    profiler.thread = MAIN_THREAD
    with profiler.op("Optimizer.step#SGD.step", "user_annotation"):
        for _ in range(parameters):
            profiler.compute("aten::add_", elementwise("CUDAFunctor_add"), 8)


def write_long_steps(target: Path) -> Path:
    profiler = Profiler()
    for step in range(STEPS):
        with profiler.op(f"ProfilerStep#{step}", "user_annotation"):
            train(profiler)
    facts = {"schemaVersion": 1, "deviceProperties": [DEVICE], "profile_memory": 1}
    facts |= {"distributedInfo": {"backend": "nccl", "rank": 1, "world_size": 2}}
    events = ",".join(profiler.host_events + profiler.allocator_events + profiler.cuda_events)
    target.write_text(f'{json.dumps(facts)[:-1]},\n  "traceEvents": [{events}\n  ]\n}}\n')
    return target
