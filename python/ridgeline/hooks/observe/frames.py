"""What a frame or a sampled stack means: whose code it is, and which phase of a step."""

from __future__ import annotations

import functools
import glob
import linecache
import os
import re
import sys
import sysconfig
import threading
import traceback
from typing import NamedTuple

import torch

from .stacks import Stack, codes, reading_frames

_HOOKS = os.path.dirname(os.path.dirname(__file__)) + os.sep
_TORCH = os.path.dirname(torch.__file__) + os.sep
_PYTHON = sysconfig.get_path("stdlib") + os.sep

# A frame of one of these puts its whole stack in that phase. The first that matches decides.
_OVERRIDING = {
    "compile": r"torch/_dynamo/convert_frame|torch/_inductor/compile_fx|triton/compiler/",
    "checkpoint": r"torch/serialization.py:save$|safetensors/.*:save|torch/distributed/checkpoint/"
    r"|:(save_pretrained|_?save_checkpoint|save_state)$",
    "input": r"torch/utils/data/|accelerate/data_loader",
    "backward": r"torch/autograd/__init__.py:(backward|grad)$|torch/_tensor.py:backward$",
}
# Of these the innermost decides, since an optimiser's closure may call the model.
_NESTING = {
    "forward": r"torch/nn/modules/module.py:_call_impl$|torch/nn/functional.py",
    "optimizer": r"torch/optim/|torch/nn/utils/clip_grad|torch/amp/grad_scaler|:zero_grad$",
}
_INLINE = ("<genexpr>", "<listcomp>", "<dictcomp>", "<setcomp>")  # part of their caller's line
_READS_BACK = re.compile(r"\.(item|cpu|tolist|synchronize)\(|_synchronize\(")
_WAITS_FOR_WORKERS = re.compile(r"(selectors|threading|queue).py:(select|wait|get)$")


class Frame(NamedTuple):
    file: str  # a library's is relative to where it is installed
    line: int
    function: str
    first_line: int
    owner: str  # "user", "library", "torch", "python" or "hooks"


@functools.cache
def _install_folders() -> tuple[str, ...]:
    """Where pip has put packages, as with --target, other than among the user's own files."""
    folders = {os.path.abspath(folder) for folder in sys.path[1:]} - {os.getcwd()}
    return tuple(f + os.sep for f in folders if glob.glob(glob.escape(f) + "/*.dist-info"))


def _in_library(path: str) -> str:
    """The path within the folder of packages, or "" if it is in none."""
    for folder in _install_folders():
        if path.startswith(folder):
            return path.removeprefix(folder)
    return path.partition("-packages" + os.sep)[2]


@functools.cache
def owner_of(path: str) -> str:
    if path.startswith(_HOOKS):
        return "hooks"
    if path.startswith(_TORCH):
        return "torch"
    if os.path.basename(path) == "sitecustomize.py":  # it can only have wrapped something
        return "python"
    if _in_library(path):
        return "library"
    return "python" if path.startswith((_PYTHON, "<frozen")) else "user"


OWNER_FUNCTIONS = owner_of.__wrapped__, _in_library  # which a tracer calls


@functools.cache
def short_path(path: str) -> str:
    if owner_of(path) == "torch":
        return "torch/" + path.removeprefix(_TORCH)
    if owner_of(path) == "user":
        return path.removeprefix(os.getcwd() + os.sep)
    return _in_library(path) or path.removeprefix(_PYTHON)


def places_in(stack: Stack) -> list[tuple[int, int]]:
    """Each code's id and line, from the outermost frame inwards."""
    return list(zip(stack[-2::-2], stack[::-2]))


@functools.cache
def frame_at(code_id: int, line: int) -> Frame:
    code = codes[code_id]
    name, path = code.co_name, code.co_filename
    return Frame(short_path(path), line, name, code.co_firstlineno, owner_of(path))


@functools.cache
def _label(code_id: int) -> str:
    return f"{short_path(codes[code_id].co_filename)}:{codes[code_id].co_name}"


@functools.cache
def _phases_of(code_id: int) -> list[str]:
    patterns = {**_OVERRIDING, **_NESTING}
    return [phase for phase, pattern in patterns.items() if re.search(pattern, _label(code_id))]


def phase_of(stack: Stack) -> str:
    met = [phase for code_id in stack[::2] for phase in _phases_of(code_id)]
    return next((phase for phase in _OVERRIDING if phase in met), met[0] if met else "other")


def is_in_audit(stack: Stack) -> bool:
    paths = (codes[code_id].co_filename for code_id in stack[::2])
    return any(path.startswith(_HOOKS) and "audit" in path.removeprefix(_HOOKS) for path in paths)


def awaited_in(stack: Stack) -> str:
    """ "workers" or "gpu" if the innermost frame may be waiting for them, or else ""."""
    if _WAITS_FOR_WORKERS.search(_label(stack[0])) and phase_of(stack) == "input":
        return "workers"
    text = linecache.getline(codes[stack[0]].co_filename, stack[1])
    return "gpu" if _READS_BACK.search(text) and torch.cuda.is_initialized() else ""


def worth_showing(frames: list[Frame]) -> list[Frame]:
    """Of PyTorch's and Python's own frames, only the last call into them says anything."""
    frames = [frame for frame in frames if frame.owner != "hooks" and frame.function not in _INLINE]
    own = [i for i, frame in enumerate(frames) if frame.owner in ("user", "library")]
    last = own[-1] if own else -1
    called = [f for f in frames[last + 1 :] if not f.function.endswith("_call_impl")]
    return [frames[i] for i in own] + called[:1]


def count_other_threads_in_job() -> int:
    """Those with a frame of the user's own code."""
    with reading_frames() as frames:
        del frames[threading.get_ident()]
        stacks = [list(traceback.walk_stack(innermost)) for innermost in frames.values()]
    return sum(
        any(owner_of(at.f_code.co_filename) == "user" for at, _ in stack) for stack in stacks
    )
