"""Keeps a trial from harming the job's files.

No file that was there before the trial is overwritten, added to, moved or removed. Once a model has
run, no checkpoint is written either, since a later run might resume from it.
"""

from __future__ import annotations

import builtins
import functools
import io
import os
import shutil
import stat
import time
from collections.abc import Callable
from typing import Any

from ..imports import when_imported

CHECKPOINT_SUFFIXES = (".pt", ".pth", ".ckpt", ".safetensors", ".bin", ".tar")
COMPILER_CACHES = ("torchinductor", "triton")

_start_s = time.time() - 0.02  # files are stamped by a coarser clock
_unwritten: set[str] = set()
_has_begun = False


def begin() -> None:
    global _has_begun
    _has_begun = True


def _name_of(path: Any) -> str:
    """Empty for what is not a path of the job's own."""
    if not isinstance(path, (str, bytes, os.PathLike)):
        return ""
    name = os.path.abspath(os.fsdecode(path))
    cache = os.environ.get("TORCHINDUCTOR_CACHE_DIR") or "\0"
    in_cache = any(part.lstrip(".").startswith(COMPILER_CACHES) for part in name.split("/")[:-1])
    return "" if in_cache or name.startswith((cache, "/proc/", "/sys/")) else name


def _is_old(name: str) -> bool:
    try:
        status = os.stat(name)
    except (OSError, ValueError):
        return False
    if stat.S_ISDIR(status.st_mode):
        walk = os.walk(name)
        return any(_is_old(os.path.join(at, file)) for at, _, files in walk for file in files)
    return stat.S_ISREG(status.st_mode) and status.st_ctime < _start_s


def _withholds(path: Any, *, is_checkpoint: bool = False) -> bool:
    name = _name_of(path)
    is_checkpoint = is_checkpoint or name.endswith(CHECKPOINT_SUFFIXES)
    if name and ((_has_begun and is_checkpoint) or _is_old(name)):
        _unwritten.add(name)
        return True
    return False


def _is_kept(path: Any) -> bool:
    name = _name_of(path)
    return name in _unwritten or _is_old(name)


def _skip(owner: Any, name: str, when: Callable[..., bool] = lambda *_, **__: True) -> None:
    plain = getattr(owner, name, None)
    if plain is None:
        return

    @functools.wraps(plain)
    def act(*args: Any, **kwargs: Any) -> Any:
        return None if when(*args, **kwargs) else plain(*args, **kwargs)

    setattr(owner, name, act)


def _protect_open() -> None:
    plain_open = builtins.open

    @functools.wraps(plain_open)
    def open_safely(file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        is_withheld = ("w" in mode or "a" in mode) and _withholds(file)
        return plain_open(os.devnull if is_withheld else file, mode, *args, **kwargs)

    builtins.open = io.open = open_safely
    plain_fsync = os.fsync
    os.fsync = lambda file: _sync_if_regular(plain_fsync, file)  # type: ignore[assignment]


def _sync_if_regular(fsync: Callable[[Any], None], file: Any) -> None:
    if not stat.S_ISCHR(os.fstat(file if isinstance(file, int) else file.fileno()).st_mode):
        fsync(file)


def _protect_checkpoints() -> None:
    def saves(_content: Any = None, path: Any = None, *_: Any, **named: Any) -> bool:
        return _withholds(path or named.get("f") or named.get("filename"), is_checkpoint=True)

    def skipping(owner: str, *names: str) -> Callable[[Any], None]:
        def act(module: Any) -> None:
            for name in names:
                _skip(getattr(module, owner, module), name)

        return act

    for module, act in {
        "torch.serialization": lambda module: _skip(module, "save", saves),
        "safetensors.torch": lambda module: _skip(module, "serialize_file", saves),
        "torch.distributed.checkpoint": skipping("", "save", "save_state_dict"),
        "transformers.modeling_utils": skipping(
            "PreTrainedModel", "save_pretrained", "push_to_hub"
        ),
        "transformers.trainer": skipping(
            "Trainer", "_save_checkpoint", "save_model", "push_to_hub"
        ),
        "accelerate.accelerator": skipping("Accelerator", "save_state", "save_model"),
        "lightning.pytorch.trainer.trainer": skipping("Trainer", "save_checkpoint"),
        "pytorch_lightning.trainer.trainer": skipping("Trainer", "save_checkpoint"),
    }.items():
        when_imported(module, act)


def protect() -> None:
    def moves(src: Any, dst: Any, *_: Any, **__: Any) -> bool:
        return _is_kept(src) or _withholds(dst)

    def copies(src: Any, dst: Any, *_: Any, **__: Any) -> bool:
        return (_name_of(src) in _unwritten and not os.path.exists(src)) or _withholds(dst)

    def removes(path: Any, *_: Any, **named: Any) -> bool:
        return named.get("dir_fd") is None and _is_kept(path)

    _protect_open()
    _protect_checkpoints()
    for name in ("rename", "replace"):
        _skip(os, name, moves)
    for name in ("remove", "unlink"):
        _skip(os, name, removes)
    _skip(shutil, "rmtree", removes)
    for name in ("copyfile", "copymode", "copystat"):
        _skip(shutil, name, copies)
