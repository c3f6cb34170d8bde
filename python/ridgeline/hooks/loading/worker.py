"""A forked process that makes batches, and reports all that each one read and wrote."""

from __future__ import annotations

import contextlib
import gc
import os
import signal
import sys
import time
from collections import deque
from collections.abc import Mapping
from multiprocessing.connection import Connection, Pipe
from typing import Any, NamedTuple

import torch

from ..audit import generators
from ..audit.effects import Irreversible, refuse_outside_effects
from ..audit.natives import is_inert
from ..core import state
from ..core.patches import Patches
from . import file_reads
from .dataset_state import CannotRunAhead, DatasetState, Reads
from .mailbox import Mailbox

DEPTH = 2  # batches that a worker may be ahead
PARENT_POLL_S = 1

Seeds = dict[str, int]  # by the name of a global generator


class WorkerResult(NamedTuple):
    batch: Any
    reads: Reads
    drawn_from: list[str]  # global generators
    making_s: float


def seed_generators(seeds: Seeds) -> None:
    on_host = generators.on_host()
    for name, seed in seeds.items():
        on_host[name].seed(seed)


def _mutable_parts(value: Any) -> set[int]:
    """The addresses of what a script could write to."""
    numpy: Any = sys.modules.get("numpy")
    if isinstance(value, torch.Tensor):
        return {value.data_ptr()} if value.layout == torch.strided and value.numel() else set()
    if numpy and isinstance(value, numpy.ndarray):
        return {value.ctypes.data} if value.size else set()
    if is_inert(value) or callable(value) or (numpy and isinstance(value, numpy.generic)):
        return set()
    if isinstance(value, (list, tuple, set, deque)):
        parts = list(value)
    else:
        parts = list(
            (value if isinstance(value, Mapping) else getattr(value, "__dict__", {})).values()
        )
    own = set() if isinstance(value, tuple) or not parts else {id(value)}
    return own.union(*map(_mutable_parts, parts))


class _WorkerLoop:
    """The worker's side."""

    def __init__(self, fetcher: Any, dataset: DatasetState) -> None:
        self._fetcher, self._dataset = fetcher, dataset
        self._files = file_reads.watch()
        self._is_first = True
        dataset.record_reads(fetcher)
        refuse_outside_effects(Patches())

    def make(self, indices: Any, seeds: Seeds) -> WorkerResult:
        seed_generators(seeds)
        states = generators.States(generators.on_host())
        self._files.begin()
        start_s = time.perf_counter()
        with state.dry_run():
            batch = self._fetcher.fetch(indices)
        making_s = time.perf_counter() - start_s
        reads = self._dataset.take_reads(self._files.take())
        made = WorkerResult(batch, reads, states.drawn_from(), making_s)
        if written := self._dataset.first_change():
            raise CannotRunAhead(f"making a batch changes {written}")
        if self._is_first:
            self._is_first = False
            with state.dry_run():
                again = self._fetcher.fetch(indices)
            if _mutable_parts(batch) & _mutable_parts(again):
                raise CannotRunAhead("a batch shares memory with the dataset, and a copy would not")
            self._dataset.take_reads({})
        return made


def _serve(pipe: Connection, boxes: list[Mailbox], fetcher: Any, dataset: DatasetState) -> None:
    parent = os.getppid()
    for number in signal.valid_signals():
        if callable(signal.getsignal(number)):  # the job's handler might save a checkpoint
            signal.signal(number, signal.SIG_IGN)
    gc.freeze()  # the job's garbage, such as a temporary file, is not ours to finalise
    torch.set_num_threads(1)
    maker = _WorkerLoop(fetcher, dataset)
    while os.getppid() == parent:
        if not pipe.poll(PARENT_POLL_S):
            continue
        box, indices, seeds = pipe.recv()
        try:
            reply: Any = boxes[box].put(maker.make(indices, seeds))
        except CannotRunAhead as reason:
            reply = str(reason)
        except Irreversible as deed:
            reply = f"making a batch {deed}"
        except Exception as error:
            reply = f"in a worker the dataset raises {error!r:.200}"
        sys.stdout.flush()
        pipe.send(reply)


class Worker:
    """The main process's side. Batches come back in the order in which they were asked for."""

    def __init__(self, fetcher: Any, dataset: DatasetState) -> None:
        self._boxes = [Mailbox() for _ in range(DEPTH)]
        self._pipe, theirs = Pipe()
        self._asked = self._taken = 0
        self._parent = os.getpid()
        for stream in sys.stdout, sys.stderr:  # or the child would print what is buffered again
            with contextlib.suppress(OSError, ValueError, AttributeError):
                stream.flush()
        self._process = os.fork()
        if self._process == 0:
            try:
                self._pipe.close()
                _serve(theirs, self._boxes, fetcher, dataset)
            finally:
                os._exit(0)
        theirs.close()

    @property
    def load(self) -> tuple[int, int]:
        """The batches that it owes, and all that it has been asked for."""
        return self._asked - self._taken, self._asked

    def ask(self, indices: Any, seeds: Seeds) -> None:
        with contextlib.suppress(OSError):  # `take` will tell
            self._pipe.send((self._asked % DEPTH, indices, seeds))
        self._asked += 1

    def take(self) -> WorkerResult:
        """Raises `CannotRunAhead`."""
        box, self._taken = self._boxes[self._taken % DEPTH], self._taken + 1
        try:
            self._pipe.poll(None)
            reply = self._pipe.recv()
        except (EOFError, OSError):
            raise CannotRunAhead(self._cause_of_death()) from None
        if isinstance(reply, str):
            raise CannotRunAhead(reply)
        return box.get(reply)

    def _cause_of_death(self) -> str:
        with contextlib.suppress(ChildProcessError):
            if os.waitstatus_to_exitcode(os.waitpid(self._process, 0)[1]) == -signal.SIGSYS:
                return file_reads.UNSEEN_READ
        return "a worker has died"

    def stop(self) -> None:
        if os.getpid() == self._parent:
            with contextlib.suppress(ChildProcessError):  # the job may have reaped it
                if os.waitpid(self._process, os.WNOHANG)[0] == 0:
                    os.kill(self._process, signal.SIGKILL)
                    os.waitpid(self._process, 0)
        self._pipe.close()
        for box in self._boxes:
            box.close()
