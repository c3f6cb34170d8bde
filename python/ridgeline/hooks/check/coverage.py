"""Finds the edited lines that never run, of which a comparison can say nothing.

Every process adds to one file: "+PATH:LINE" for a line that is edited, and "-PATH:LINE" once it
has run.
"""

from __future__ import annotations

import difflib
import dis
import os
import sys
import threading
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

from ..core.imports import loaded_files, when_imported
from ..core.patches import lasting


def _lines_of(code: CodeType, *, nested: bool) -> set[int]:
    inner = [part for part in code.co_consts if nested and isinstance(part, CodeType)]
    own = {line for _, line in dis.findlinestarts(code) if line}
    return own.union(*(_lines_of(part, nested=True) for part in inner))


def edited_lines(before: bytes, after: bytes, code: CodeType) -> set[int]:
    """Those that can run. A removal counts as an edit of the last such line above it."""
    runnable = _lines_of(code, nested=True)
    edited: set[int] = set()
    old, new = before.splitlines(), after.splitlines()
    for change, old_from, old_to, first, last in difflib.SequenceMatcher(
        None, old, new
    ).get_opcodes():
        if change == "equal":
            continue
        here = runnable.intersection(range(first + 1, last + 1))
        had_code = any(line.strip()[:1] not in b"#" for line in old[old_from:old_to])
        edited.update(here or sorted(line for line in runnable if had_code and line <= first)[-1:])
    return edited


def _write(mark: str, name: str, lines: set[int]) -> None:
    with open(os.path.join(os.environ["RIDGELINE_SPOOL"], "lines"), "a") as file:
        file.write("".join(f"{mark}{name}:{line}\n" for line in lines))


class _Tracer:
    def __init__(self, root: str) -> None:
        self._root = root
        self.waiting: dict[str, set[int]] = {}  # by the path within the root
        self._names: dict[str, str] = {}

    def name_of(self, path: str) -> str:
        if path not in self._names:
            self._names[path] = os.path.relpath(os.path.realpath(path), self._root)
        return self._names[path]

    def note(self, path: str, lines: set[int]) -> None:
        name = self.name_of(path)
        if name in self.waiting and (new := self.waiting[name] & lines):
            self.waiting[name] -= new
            _write("-", name, new)

    def on_call(self, frame: FrameType, _event: str, _argument: Any) -> Any:
        path = frame.f_code.co_filename
        return (
            self.on_line if self.waiting.get(self._names.get(path) or self.name_of(path)) else None
        )

    def on_line(self, frame: FrameType, _event: str, _argument: Any) -> Any:
        self.note(frame.f_code.co_filename, {frame.f_lineno})
        return self.on_line

    def follow_compiler(self, dynamo: Any) -> None:
        """It must not compile the tracer, and it runs the job's code with no sign of the lines."""
        for function in (*vars(_Tracer).values(), _write):
            if hasattr(function, "__code__"):
                dynamo.eval_frame.skip_code(function.__code__)

        def note_step(translator: Any) -> None:
            if translator.lineno:
                self.note(translator.f_code.co_filename, {translator.lineno})

        lasting.before(dynamo.symbolic_convert.InstructionTranslatorBase, "step", note_step)


def follow(root: str, base_folder: Path) -> None:
    """Call it as PyTorch is imported. The lines of modules before that count as run."""
    if sys.gettrace() is not None:
        return  # a debugger, or coverage
    tracer = _Tracer(root)
    finished = set(map(tracer.name_of, loaded_files()))
    frames = []
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        frames.append(frame)
        finished.discard(tracer.name_of(frame.f_code.co_filename))
        frame = frame.f_back

    changed = os.fsdecode((base_folder / "changed").read_bytes()).split("\0")
    for name in (name for name in changed if name.endswith(".py")):
        old, new = base_folder / "files" / name, Path(root, name)
        try:
            source = new.read_bytes()
            code = compile(source, name, "exec", dont_inherit=True)
        except (OSError, SyntaxError, ValueError):
            continue  # it was removed, or the job cannot be using it
        lines = edited_lines(old.read_bytes() if old.is_file() else b"", source, code)
        tracer.waiting[name] = lines
        _write("+", name, lines)
        if name in finished:
            tracer.note(str(new), _lines_of(code, nested=False))
    for frame in frames:
        passed = {line for line in _lines_of(frame.f_code, nested=False) if line <= frame.f_lineno}
        tracer.note(frame.f_code.co_filename, passed)
        frame.f_trace = tracer.on_call(frame, "call", None)
    when_imported("torch._dynamo", tracer.follow_compiler)
    threading.settrace(tracer.on_call)
    sys.settrace(tracer.on_call)
