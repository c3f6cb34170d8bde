"""The engine in this process, with the tripwires that only Python can lay."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

from ..core.imports import when_imported
from ..core.patches import APPLIES, Function, Patches
from .build import TORCH
from .tally import Tally

_ATTEND_EVERY_S = 0.1
# These use an address at once, in a call that trips a wire, or only to tell tensors apart.
_KEEP_NO_ADDRESS = {"accelerate", "safetensors", "torch", "transformers", "triton"}
_HOOKS = Path(__file__).parents[1]

_PendingCall = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)
_callbacks: list[Any] = []  # which C may call at any later time


def _add_pending_call(function: Any) -> None:
    ctypes.pythonapi.Py_AddPendingCall(function, None)


def on_main_thread(act: Callable[[], None]) -> None:
    """At once if this is it, and otherwise soon, between two of its instructions."""
    if threading.current_thread() is threading.main_thread():
        act()
        return

    def call(_argument: object) -> int:
        act()
        return 0

    _callbacks.append(_PendingCall(call))
    _add_pending_call(_callbacks[-1])


class Engine:
    """At most one in a process, made on its main thread. Raises RuntimeError if it cannot start."""

    _was_made = False

    def __init__(self, library: Path, may_rest: bool = True) -> None:
        if Engine._was_made:
            raise RuntimeError("a process can start it only once")
        Engine._was_made = True
        self._library = ctypes.CDLL(str(library))
        self._is_on_default_stream = ctypes.PYFUNCTYPE(ctypes.c_bool)(
            ("ridgeline_replay_is_on_default_stream", self._library)
        )
        self.max_upload_bytes: int = self._library.ridgeline_replay_max_upload_bytes()
        self._patches = Patches()
        self._has_ended = threading.Event()
        folders = os.fsencode(f"{TORCH}/\n{_HOOKS}/")
        try:
            self._call("start", folders, ctypes.c_bool(may_rest))
        except RuntimeError:
            self._call("stop")  # it may be in the dispatcher already, with no tripwires
            raise
        self._watch_addresses()
        self._answer_for_default_stream()
        when_imported("torch._dynamo.callback", self._stand_aside_for_compiler)
        threading.Thread(target=self._attend, name="ridgeline-replay", daemon=True).start()

    def settle(self) -> None:
        self._call("settle")

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        try:
            self._call("pause")
            yield
        finally:
            self._call("resume")

    def excuse(self, is_excused: bool) -> None:
        """Unlike a pause it spares each op the detour, but compiled code is then compiled again."""
        self._call("excuse", ctypes.c_bool(is_excused))
        _add_pending_call(self._library.ridgeline_replay_attend)

    def stop(self) -> None:
        """For good. The engine leaves the dispatcher at the main thread's next instruction."""
        self._has_ended.set()
        self._call("stop")
        self._patches.undo()
        _add_pending_call(self._library.ridgeline_replay_attend)

    def make_way(self) -> int | None:
        """Before other work. The number is equal for equal settings of PyTorch's, such as TF32.
        It is None if the work is for another stream than the default one."""
        if not self._is_on_default_stream():
            return None
        settings = ctypes.c_uint64()
        self._call("make_way", ctypes.byref(settings))
        return settings.value

    def capture(self, work: Callable[[], None]) -> Callable[[], None] | None:
        """The launch of a graph with memory of its own. None if the work waits for the device, or
        does anything else that a graph cannot repeat. Nothing runs on the device meanwhile."""
        graph, errors = ctypes.c_void_p(), []

        def attempt() -> None:
            try:
                work()
            except BaseException as error:
                errors.append(error)

        self._call("capture", ctypes.CFUNCTYPE(None)(attempt), ctypes.byref(graph))
        launch = functools.partial(self._call, "launch", graph)
        weakref.finalize(launch, self._call, "release", graph).atexit = False
        if errors and not isinstance(errors[0], RuntimeError):
            raise errors.pop()  # as from a signal's handler
        is_whole = graph and not errors
        errors.clear()  # their frames hold the work's tensors
        return launch if is_whole else None

    def share_memory_with(self, release: Callable[[], bool]) -> None:
        """When an allocation fails, it is tried again if `release` says that it has made room."""
        _callbacks.append(ctypes.CFUNCTYPE(ctypes.c_bool)(release))
        self._library.ridgeline_replay_share_memory_with(_callbacks[-1])

    def tally(self) -> Tally:
        self._library.ridgeline_replay_report.restype = ctypes.c_char_p
        return Tally.parse(os.fsdecode(self._library.ridgeline_replay_report()))

    def _call(self, name: str, *arguments: Any) -> None:
        function = getattr(self._library, f"ridgeline_replay_{name}")
        function.restype = ctypes.c_char_p
        if error := function(*arguments):
            raise RuntimeError(os.fsdecode(error))

    def _attend(self) -> None:
        while not self._has_ended.wait(_ATTEND_EVERY_S):
            _add_pending_call(self._library.ridgeline_replay_attend)

    def _stand_aside_for_compiler(self, callbacks: Any) -> None:
        callbacks.on_compile_start(lambda *_: self._call("pause"))
        callbacks.on_compile_end(lambda *_: self._call("resume"))

    def _answer_for_default_stream(self) -> None:
        """It is never captured. Each optimiser asks, and PyTorch's answer would end a stretch."""

        def layer(is_capturing: Function) -> Function:
            return lambda: not self._is_on_default_stream() and is_capturing()

        self._patches.add(torch.cuda.graphs, "_cuda_isCurrentStreamCapturing", layer, APPLIES)

    def _watch_addresses(self) -> None:
        """Whoever has a tensor's address may use it unseen, so its ops run eagerly from then on."""

        def layer(plain: Function) -> Function:
            def data_ptr(owner: Any) -> Any:
                if _may_keep_address(sys._getframe(1)):
                    self._export(owner)
                return plain(owner)

            return data_ptr

        for kind in (torch.Tensor, torch.UntypedStorage, torch.TypedStorage):
            self._patches.add(kind, "data_ptr", layer, APPLIES)
        self._patches.before(torch.UntypedStorage, "_share_cuda_", self._export, APPLIES)
        # It frees the memory of a storage that owed ops may hold, as FSDP does.
        self._patches.before(torch.UntypedStorage, "resize_", lambda *_: self.settle(), APPLIES)

    def _export(self, owner: Any) -> None:
        with torch._C.DisableTorchFunction():
            if isinstance(owner, torch.TypedStorage):
                owner = owner._untyped_storage
            elif isinstance(owner, torch.Tensor):
                if not torch._C._has_storage(owner):
                    return
                owner = owner.untyped_storage()
        self._call("export", ctypes.c_void_p(owner._cdata))


def _may_keep_address(caller: Any) -> bool:
    package = caller.f_globals.get("__name__", "").partition(".")[0]
    if caller.f_code.co_name == "__cuda_array_interface__":
        return True
    return package not in _KEEP_NO_ADDRESS and not caller.f_code.co_filename.startswith(str(_HOOKS))
