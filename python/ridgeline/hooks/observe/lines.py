"""Notes which module and which line runs when, during the profiled steps.

The profiler's own stacks give only the line of each `def`, and make a trace several times larger.
This follows the lines of the user's files, of the loop itself and of each `forward`, and nothing
else. The result has the form of the profiler's frames.
"""

from __future__ import annotations

import os
import sys
import threading
import time
from collections import Counter
from types import CodeType, FrameType
from typing import Any

import torch

from ..core import state
from ..core.models import model_running
from .frames import OWNER_FUNCTIONS, frame_at, owner_of, places_in
from .stacks import Stack, codes

MAX_SPANS = 200_000
_MODULE_CALL = torch.nn.Module._call_impl.__code__


class LineTracer:
    def __init__(self) -> None:
        self._spans: list[tuple[int, int, Any]] = []  # of a code's id and a line, or of a module
        self._open: dict[FrameType, tuple[int, Any]] = {}
        self._methods: dict[FrameType, tuple[int, str]] = {}  # of models, which count as calls
        self._looks_for_methods = False
        self._module_names: dict[int, str] = {}
        self._followed: set[int] = set()  # the codes whose lines are noted
        self._in_step: set[Any] = set()  # the codes and the lines that have run
        self._steps_with: Counter[Any] = Counter()
        self._steps = 0
        self._thread = 0

    def start(self) -> None:
        if sys.gettrace() is not None:
            return  # a debugger, or coverage
        if state.compilations():
            # Inside a compiled function Dynamo would compile the tracer too.
            for function in (*vars(LineTracer).values(), *OWNER_FUNCTIONS):
                if hasattr(function, "__code__"):
                    torch._dynamo.eval_frame.skip_code(function.__code__)
        self._looks_for_methods = not state.compilations()
        self._thread = threading.get_native_id()
        frame: FrameType | None = sys._getframe()
        while frame is not None:
            code = frame.f_code
            if owner_of(code.co_filename) in ("user", "library"):
                self._followed.add(id(code))
                codes[id(code)] = code
                self._open[frame] = time.time_ns(), (id(code), frame.f_lineno)
                frame.f_trace = self._on_line
            frame = frame.f_back
        sys.settrace(self._on_call)

    def end_step(self) -> None:
        frame: FrameType | None = sys._getframe()
        while frame is not None:
            self._in_step |= {id(frame.f_code), (id(frame.f_code), frame.f_lineno)}
            frame = frame.f_back
        self._steps_with.update(self._in_step)
        self._in_step = set()
        self._steps += 1

    def stop(self) -> None:
        if sys.gettrace() == self._on_call:
            sys.settrace(None)
        for frame in list(self._open):
            self._close(frame, time.time_ns())
            frame.f_trace = None
            # Tracing took a copy of the locals, which would keep this step's tensors alive.
            if sys.version_info < (3, 11) and frame.f_locals is not frame.f_globals:
                frame.f_locals.clear()

    def has_seen(self, stack: Stack) -> bool:
        """Whether most of the traced steps ran this stack's lines."""
        keys = [
            (code_id, line) if code_id in self._followed else code_id
            for code_id, line in places_in(stack)
            if frame_at(code_id, line).owner in ("user", "library")
        ]
        return not self._thread or all(2 * self._steps_with[key] >= self._steps for key in keys)

    def events(self, base_ns: int) -> list[dict[str, Any]]:
        def name(what: Any) -> str:
            if isinstance(what, str):
                return what
            frame = frame_at(*what)
            return f"{frame.file}({frame.line}): {frame.function}"

        common = {"ph": "X", "cat": "python_function", "pid": os.getpid(), "tid": self._thread}
        return [
            {
                **common,
                "name": name(what),
                "ts": (start - base_ns) / 1e3,
                "dur": (end - start) / 1e3,
            }
            for start, end, what in self._spans
        ]

    def _on_call(self, frame: FrameType, _event: str, _argument: Any) -> Any:
        code: CodeType = frame.f_code
        self._in_step.add(id(code))
        if code is _MODULE_CALL:
            frame.f_trace_lines = False
            self._open[frame] = time.time_ns(), self._name(frame.f_locals["self"])
            return self._on_module
        owner = owner_of(code.co_filename)
        if (
            owner == "user"
            and self._looks_for_methods
            and (model := model_running(frame)) is not None
        ):
            self._methods[frame] = time.time_ns(), self._name(model)
        if owner == "user" or (owner == "library" and code.co_name == "forward"):
            self._followed.add(id(code))
            codes[id(code)] = code
        return self._on_line if id(code) in self._followed else None

    def _on_line(self, frame: FrameType, event: str, _argument: Any) -> Any:
        if event != "exception":
            now_ns = time.time_ns()
            self._close(frame, now_ns)
            if event == "line":
                place = id(frame.f_code), frame.f_lineno
                self._in_step.add(place)
                self._open[frame] = now_ns, place
            elif frame in self._methods:
                start_ns, name = self._methods.pop(frame)
                self._spans.append((start_ns, time.time_ns(), name))
        return self._on_line

    def _on_module(self, frame: FrameType, event: str, _argument: Any) -> Any:
        if event == "return":
            self._close(frame, time.time_ns())
        return self._on_module

    def _close(self, frame: FrameType, now_ns: int) -> None:
        opened = self._open.pop(frame, None)
        if opened is not None and len(self._spans) < MAX_SPANS:
            self._spans.append((opened[0], now_ns, opened[1]))

    def _name(self, module: torch.nn.Module) -> str:
        if id(module) not in self._module_names:
            for path, part in module.named_modules(prefix=type(module).__name__):
                self._module_names[id(part)] = f"nn.Module: {type(part).__name__} at {path}"
        return self._module_names[id(module)]
