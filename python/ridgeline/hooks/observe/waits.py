"""Times how long a rank waits for the others, on the clock that matters.

Gloo blocks the host. NCCL returns at once and blocks a stream, so on a GPU each wait is set between
two CUDA events, which are read some steps later. Nothing here synchronises.

DDP and FSDP wait in a callback at the end of the backward pass. Callbacks run in the order that
they were queued, so one that is queued as the pass begins marks the end of the rank's own work.

The wrappers stay in place between timed steps, since they also catch a lost peer's error, and
since swapping them would fail Dynamo's guards. They then do no more than pass the call on.
"""

from __future__ import annotations

import sys
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch.compiler import is_dynamo_compiling

from ..core import state
from ..core.patches import Function, Patches

# With async_op=False, NCCL runs these on the caller's stream, and gives no Work to wait on.
NCCL_CALLS = (
    *("allreduce", "allgather", "_allgather_base", "reduce_scatter", "_reduce_scatter_base"),
    *("alltoall", "alltoall_base", "broadcast"),
)
# A mark that takes longer has waited for room in the GPU's queue, which costs the job nothing.
MAX_MARK_S = 100e-6
MARKS_FOR_A_HOOK = 4  # autograd's calls of it, which cannot be timed from Python

Mark = Any  # a time in seconds, or a CUDA event


class TimedStep:
    """The marks of one step. It never raises into the job: a step that it cannot time is lost."""

    def __init__(self) -> None:
        self._gpu = next(iter(state.gpus()), None)
        self._marks: list[Mark] = []
        self._waits: dict[int, list[tuple[Mark, Mark]]] = defaultdict(list)  # by stream
        self._passes: list[tuple[Mark, Mark]] = []
        self._wait: tuple[int, Mark] | None = None
        self._hooks = 0
        self._marking_s = 0.0
        self.is_lost = False
        self.mark()

    def mark(self) -> Mark:
        return self._mark_on_stream()[1]

    def begin_wait(self) -> bool:
        """False within another wait."""
        if self._wait is not None:
            return False
        self._wait = self._mark_on_stream()
        return True

    def end_wait(self) -> None:
        wait, self._wait = self._wait, None
        if wait is not None:
            self._waits[wait[0]].append((wait[1], self.mark()))

    def note_pass(self, start: Mark) -> None:
        self._hooks += 1
        self._passes.append((start, self._wait[1] if self._wait else self.mark()))

    def cost_s(self) -> float:
        """The host's time that its marks have taken."""
        return self._marking_s * (1 + MARKS_FOR_A_HOOK * self._hooks / max(1, len(self._marks)))

    def is_readable(self) -> bool:
        return self._gpu is None or all(event.query() for event in reversed(self._marks))

    def read_ms(self) -> tuple[float, float, list[float]]:
        """The step, the waits of the stream that waited most, and each backward pass."""
        step_ms = self._between_ms(self._marks[0], self._marks[-1])
        waits_ms = (sum(self._between_ms(*wait) for wait in of) for of in self._waits.values())
        passes_ms = [self._between_ms(*each) for each in self._passes]
        return step_ms, min(step_ms, max(waits_ms, default=0)), passes_ms

    def _between_ms(self, start: Mark, end: Mark) -> float:
        return max(0.0, 1e3 * (end - start) if self._gpu is None else start.elapsed_time(end))

    def _mark_on_stream(self) -> tuple[int, Mark]:
        start_s = time.perf_counter()
        mark = self._new_mark()
        self._marking_s += min(time.perf_counter() - start_s, MAX_MARK_S)
        return mark

    def _new_mark(self) -> tuple[int, Mark]:
        if self._gpu is None:
            self._marks.append(time.perf_counter())
            return 0, self._marks[-1]
        try:
            self.is_lost = self.is_lost or state.is_capturing()
            if not self.is_lost:
                stream = torch.cuda.current_stream(self._gpu)
                self._marks.append(stream.record_event(torch.cuda.Event(enable_timing=True)))
                return stream.cuda_stream, self._marks[-1]
        except RuntimeError:  # the job's own next call will meet the same error
            self.is_lost = True
        return 0, None


class Waits:
    def __init__(self, on_error: Callable[[BaseException], None]) -> None:
        self._on_error = on_error
        self.timed: TimedStep | None = None

    def watch(self, patches: Patches, *, has_nccl: bool) -> None:
        """Dynamo knows the functions of torch.distributed by identity, so those stay."""
        patches.add(torch.autograd, "backward", self._in_backward)
        patches.add(dist.Work, "wait", self._waiting)
        patches.add(dist, "_broadcast_coalesced", self._waiting)  # DDP's buffers
        for name in NCCL_CALLS if has_nccl else ():
            patches.add(dist.ProcessGroup, name, self._waiting)

    def _waiting(self, plain: Function) -> Function:
        def wait(first: Any, /, *args: Any, **kwargs: Any) -> Any:
            if is_dynamo_compiling():
                return plain(first, *args, **kwargs)
            timed = self.timed
            is_timed = timed is not None and not state.is_being_traced() and timed.begin_wait()
            try:
                return plain(first, *args, **kwargs)
            except RuntimeError as error:
                self._on_error(error)
                raise
            finally:
                if timed is not None and is_timed:
                    timed.end_wait()

        # By its caller's name pybind11 tells a subclass's call of `super` from one to send back.
        wait.__code__ = wait.__code__.replace(co_name=plain.__name__)
        return wait

    def _in_backward(self, plain: Function) -> Function:
        def backward(tensors: Any, *args: Any, **kwargs: Any) -> Any:
            if is_dynamo_compiling():
                return plain(tensors, *args, **kwargs)
            timed = self.timed
            if timed and (state.is_being_traced() or state.is_in_backward()):
                timed = None
            hook = _marking_end_of_work(tensors, timed) if timed else None
            start = timed.mark() if timed else None
            try:
                return plain(tensors, *args, **kwargs)
            except RuntimeError as error:
                self._on_error(error)
                raise
            finally:
                if timed is not None and hook is not None:
                    hook.remove()
                    timed.note_pass(start)
                    timed.end_wait()

        return backward


def _marking_end_of_work(roots: Any, timed: TimedStep) -> Any:
    """The handle of the hook, or None."""
    root = roots[0] if isinstance(roots, (tuple, list)) and roots else roots
    compiled_autograd = sys.modules.get("torch._dynamo.compiled_autograd")
    node = root.grad_fn if isinstance(root, torch.Tensor) else None
    if node is None or getattr(compiled_autograd, "compiled_autograd_enabled", False):
        timed.is_lost = True
        return None
    engine = torch.autograd.Variable._execution_engine
    return node.register_prehook(lambda _: engine.queue_callback(timed.begin_wait))
