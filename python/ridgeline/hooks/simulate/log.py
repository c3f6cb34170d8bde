"""What the host and the GPU would do, in order (see src/frontends/script/op_log.h)."""

from __future__ import annotations

import contextlib
import json
import threading
from collections.abc import Iterator
from typing import Any

import torch

from ..core.state import is_in_backward
from . import own_work, places
from .allocator import Allocator, Block
from .clock import own_ns
from .places import Scope
from .target import target

Entry = tuple[str, int, int, Any]  # its kind, a number, a stream, and more

MAIN_STREAM = 7
_FRAMES, _OPS = range(2)
# A shorter pause between two ops is PyTorch's own Python, or ours, and is modelled instead.
_MIN_OWN_WORK_NS = 250_000
_MIN_OWN_WORK_IN_MODULE_NS = 2_000_000


class _Thread(threading.local):
    stream = MAIN_STREAM
    left_ns: int | None = None
    compiled_depth = 0

    def __init__(self) -> None:
        self.annotations: list[Scope] = []
        self.outer_ops: list[Scope] = []


class Log:
    def __init__(self) -> None:
        self.allocator = Allocator(
            target.allocator_bytes, self._note_memory, lambda: self.thread.stream
        )
        self.calls: list[dict[str, Any]] = []
        self.entries: list[Entry] = []
        self.launches = 0
        self.thread = _Thread()
        self.is_keeping = False  # only the steps that are timed are
        self._numbers: dict[str, int] = {}
        self._open: tuple[list[Scope], list[Scope]] = ([], [])
        self._sequence = self._latest_node = -1
        self._compiled_nodes: set[int] = set()

    def number_of(self, call: dict[str, Any]) -> int:
        number = self._numbers.setdefault(json.dumps(call), len(self.calls))
        if number == len(self.calls):
            self.calls.append(call)
        return number

    def allocate(self, size_bytes: int) -> Block:
        return self.allocator.allocate(size_bytes, places.line_outside_modules())

    def add(self, kind: str, number: int = 0, more: Any = "", stream: int | None = None) -> None:
        if self.is_keeping:
            self.entries.append((kind, number, stream or self.thread.stream, more))

    def launch(self, call: int, *, blocks: bool = False, stream: int | None = None) -> None:
        self.launches += 1
        sequence = "" if self._sequence < 0 else self._sequence
        self.add("launch", call, "blocks" if blocks else sequence, stream)

    def arrive(self, *, counts_pause: bool | None = None) -> None:
        """Call before work on the GPU. The time since `leave` may be the job's own work."""
        left_ns, self.thread.left_ns = self.thread.left_ns, None
        pause_ns = 0 if left_ns is None else own_ns() - left_ns
        self.allocator.settle()
        if not self.is_keeping:
            return
        wanted = places.frames(), self._ops()
        for lane in (_FRAMES, _OPS):
            self._close_all_but(lane, wanted[lane])
        if pause_ns > 0 and (self._is_own_work(pause_ns) if counts_pause is None else counts_pause):
            self._add_own_work(pause_ns)
        for lane in (_FRAMES, _OPS):
            for scope in wanted[lane][len(self._open[lane]) :]:
                self._open_scope(lane, scope)

    def leave(self) -> None:
        if self.is_keeping:
            own_work.forget()
            self.thread.left_ns = own_ns()

    def excuse(self, our_ns: int) -> None:
        if self.thread.left_ns is not None:
            self.thread.left_ns += our_ns

    def note_sequence(self, has_gradient: bool) -> None:
        """Autograd has just made the node of the op that is running, if it needs one."""
        latest = torch._C._autograd._get_sequence_nr() - 1
        self._sequence = latest if has_gradient and latest != self._latest_node else -1
        self._latest_node = latest

    @contextlib.contextmanager
    def compiling(self) -> Iterator[None]:
        first = torch._C._autograd._get_sequence_nr()
        self.thread.compiled_depth += 1
        try:
            with self.inside("Torch-Compiled Region"):
                yield
        finally:
            self.thread.compiled_depth -= 1
            self._compiled_nodes.update(range(first, torch._C._autograd._get_sequence_nr()))

    def is_compiled(self) -> bool:
        if self.thread.compiled_depth > 0 or not self._compiled_nodes:
            return self.thread.compiled_depth > 0
        node = torch._C._current_autograd_node()
        return node is not None and node._sequence_nr() in self._compiled_nodes

    def do(self, work: str) -> None:
        """The host's work in eager code: a "view", a "module", a "node" or an "update"."""
        if not self.is_compiled():
            self.add("do", 1, work)

    @contextlib.contextmanager
    def inside(self, op: str, *inputs: torch.Tensor) -> Iterator[None]:
        """The op that the job called, as the profiler would show it around those that run."""
        self.thread.outer_ops.append((op, "cpu_op", object(), _described(*inputs)))
        try:
            yield
        finally:
            self.thread.outer_ops.pop()

    def end_step(self) -> list[Entry]:
        self.arrive()
        for lane in (_FRAMES, _OPS):
            self._close_all_but(lane, [])
        entries, self.entries = self.entries, []
        return entries

    def _add_own_work(self, pause_ns: int) -> None:
        """Under the lines that it was sampled in."""
        around = list(self._open[_FRAMES])
        for frames, part_ns in own_work.divide(pause_ns, around):
            self._close_all_but(_FRAMES, frames)
            for scope in frames[len(self._open[_FRAMES]) :]:
                self._open_scope(_FRAMES, scope)
            self.add("do", part_ns, "ns")
        self._close_all_but(_FRAMES, around)

    def _is_own_work(self, pause_ns: int) -> bool:
        if pause_ns < _MIN_OWN_WORK_NS or is_in_backward():
            return False
        if any(scope[0].startswith("Optimizer.") for scope in self.thread.annotations):
            return False
        return not places.is_in_module() or pause_ns > _MIN_OWN_WORK_IN_MODULE_NS

    def _ops(self) -> list[Scope]:
        scopes = list(self.thread.annotations)
        if (node := torch._C._current_autograd_node()) is not None:
            name = f"autograd::engine::evaluate_function: {node.name()}"
            if (weight := getattr(node, "variable", None)) is None:
                scopes.append((name, "cpu_op", None, {"Sequence number": node._sequence_nr()}))
                scopes += [("CompiledFunctionBackward", "cpu_op", None)] * self.is_compiled()
            else:
                scopes.append((name, "cpu_op", id(weight)))
                scopes.append((node.name(), "cpu_op", None, _described(weight)))
        return scopes + self.thread.outer_ops

    def _close_all_but(self, lane: int, wanted: list[Scope]) -> None:
        scopes = self._open[lane]
        while scopes != wanted[: len(scopes)]:
            scopes.pop()
            self.add("close", lane)

    def _open_scope(self, lane: int, scope: Scope) -> None:
        self._open[lane].append(scope)
        if lane == _FRAMES:
            self.add("open", lane, {"cat": "python_function", "name": places.frame_name(scope)})
            if isinstance(scope[0], str):
                self.do("module")
            return
        name, category, _, *details = scope
        event: dict[str, Any] = {"cat": category, "name": name}
        if any(details):
            event["args"] = details[0]
        self.add("open", lane, event)
        if name.startswith("autograd::engine"):
            self.do("node")
        elif name.startswith("Optimizer.step"):
            self.do("update")

    def _note_memory(self, address: int, size: int) -> None:
        if self.is_keeping:
            totals = {
                "Total Allocated": self.allocator.allocated_bytes,
                "Total Reserved": self.allocator.reserved_bytes,
            }
            place = {"Device Type": 1, "Device Id": 0, "Addr": address, "Bytes": size}
            self.add("memory", 0, {**place, **totals})


_TYPE_NAMES = {
    torch.float32: "float",
    torch.float64: "double",
    torch.float16: "c10::Half",
    torch.bfloat16: "c10::BFloat16",
    torch.int64: "long int",
    torch.int32: "int",
    torch.int16: "short int",
    torch.int8: "signed char",
    torch.uint8: "unsigned char",
}


def type_name(dtype: torch.dtype) -> str:
    """As the profiler writes it."""
    return _TYPE_NAMES.get(dtype) or str(dtype).removeprefix("torch.")


def _described(*inputs: torch.Tensor) -> dict[str, Any]:
    dims, types = [tuple(x.shape) for x in inputs], [type_name(x.dtype) for x in inputs]
    return {"Input Dims": dims, "Input type": types} if inputs else {}


log = Log()
