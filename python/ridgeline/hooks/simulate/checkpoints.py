"""Lets Transformers load a model whose weights are not on this machine, from its config alone."""

from __future__ import annotations

import copy
import json
import os
import struct
import sys
import tempfile
import traceback
from typing import Any

import torch

from ..core.patches import APPLIES, Function, lasting
from ..observe.variables import variables_of
from . import notes
from .device import device

_TENSORS_IN_A_FILE = 32  # each is mapped whole
_TYPE_NAMES = {
    torch.float32: "F32",
    torch.float16: "F16",
    torch.bfloat16: "BF16",
    torch.int64: "I64",
    torch.int32: "I32",
    torch.uint8: "U8",
    torch.bool: "BOOL",
}


def _tensors_of(kind: Any, config: Any) -> list[tuple[str, torch.Size, torch.dtype]]:
    """Those that a checkpoint would hold, in the config's type."""
    floats = getattr(config, "dtype", None)
    floats = floats if floats in _TYPE_NAMES else torch.float32
    with device.off(), torch.device("meta"):
        state = kind(copy.deepcopy(config)).state_dict(keep_vars=True)
    first_names = {id(tensor): name for name, tensor in reversed(state.items())}  # of tied ones
    return [
        (name, tensor.shape, floats if tensor.is_floating_point() else tensor.dtype)
        for name, tensor in state.items()
        if first_names[id(tensor)] == name
    ]


def _write_zeros(path: str, tensors: list[tuple[str, torch.Size, torch.dtype]]) -> None:
    """A sparse safetensors file, which takes no room."""
    header: dict[str, Any] = {"__metadata__": {"format": "pt"}}
    end = 0
    for name, shape, dtype in sorted(tensors, key=lambda tensor: -tensor[2].itemsize):
        start, end = end, end + shape.numel() * dtype.itemsize
        header[name] = {"dtype": _TYPE_NAMES[dtype], "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with open(path, "wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        file.truncate(file.tell() + end)


def _stand_in(kind: Any, config: Any) -> tuple[list[str], dict[str, Any]]:
    tensors = _tensors_of(kind, config)
    folder = tempfile.mkdtemp(dir=os.environ["RIDGELINE_SPOOL"])
    files: dict[str, str] = {}  # by tensor
    for first in range(0, len(tensors), _TENSORS_IN_A_FILE):
        part, file = tensors[first : first + _TENSORS_IN_A_FILE], f"{first:06}.safetensors"
        _write_zeros(os.path.join(folder, file), part)
        files.update((name, file) for name, _, _ in part)
    paths = [os.path.join(folder, file) for file in sorted(set(files.values()))]
    return paths, {"all_checkpoint_keys": list(files), "weight_map": files}


def _resolving(plain: Function) -> Function:
    def resolve(**kwargs: Any) -> Any:
        frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
        loading = variables_of(next(f for f in frames if f.f_code.co_name == "from_pretrained"))
        # A quantised checkpoint's tensors do not follow from its config.
        if kwargs["gguf_file"] or getattr(loading["hf_quantizer"], "pre_quantized", False):
            return plain(**kwargs)
        offline: dict[str, Any] = {"local_files_only": True, "force_download": False}
        if "download_kwargs" in kwargs:
            offline = {"download_kwargs": {**kwargs["download_kwargs"], **offline}}
        try:
            return plain(**{**kwargs, **offline})
        except OSError:
            name = kwargs["pretrained_model_name_or_path"]
            notes.note(
                "no-weights", f"{name} has no weights here, so it was built from its config."
            )
            return _stand_in(loading["cls"], loading["config"])

    return resolve


def patch(modeling: Any) -> None:
    if hasattr(modeling, "_get_resolved_checkpoint_files"):  # from Transformers 4.50 on
        lasting.add(modeling, "_get_resolved_checkpoint_files", _resolving, APPLIES)
