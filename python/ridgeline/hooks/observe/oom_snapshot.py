"""Notes what filled the GPU, once a job has died out of memory.

The interpreter keeps the last traceback until it exits, and with it every frame's tensors. So
nothing is watched while the job runs. docs/formats.md describes the fields.
"""

from __future__ import annotations

import gc
import os
import re
import sys
import traceback
from collections.abc import Iterable
from typing import Any

import torch

from ..core.messages import quietly
from ..core.models import repeated_blocks
from ..core.settings import Settings
from ..core.spool import own_stem, save
from ..core.tensors import local_part, tensors_in

MAX_TENSORS = 2000
_UNITS = {"bytes": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30}
_MOMENTS = {"Adam": 2, "AdamW": 2, "NAdam": 2, "RAdam": 2, "Adamax": 2, "RMSprop": 1, "Adagrad": 1}


def _bytes_in(phrase: str, error: BaseException) -> int:
    found = re.search(phrase.format(r"([\d.]+) (bytes|[KMG]iB)"), str(error))
    return int(float(found[1]) * _UNITS[found[2]]) if found else 0


class _StorageCounter:
    """Counts each storage once, under the first heading that claims it."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._seen: set[int] = set()

    def claim(self, tensors: Iterable[Any]) -> int:
        total = 0
        for tensor in map(local_part, tensors):
            if tensor is not None:
                storage = tensor.untyped_storage()
                if tensor.device == self.device and storage.data_ptr() not in self._seen:
                    self._seen.add(storage.data_ptr())
                    total += storage.nbytes()
        return total


def _saved_for_backward(tensors: list[Any], census: _StorageCounter) -> list[tuple[str, int]]:
    """Through the raw slots, since unpacking a checkpointed tensor would run its layer again."""
    found = []
    nodes = [tensor.grad_fn for tensor in tensors]
    seen = {None}
    while nodes:
        node = nodes.pop()
        if node in seen:
            continue
        seen.add(node)
        nodes += [earlier for earlier, _ in node.next_functions]
        for name in (name for name in dir(node) if name.startswith("_raw_saved_")):
            try:
                size = census.claim([getattr(getattr(node, name), "data", None)])
            except RuntimeError:
                continue  # the backward pass has freed it
            found += [(re.sub(r"Backward\d*$", "", node.name()), size)] if size else []
    return sorted(found, key=lambda entry: -entry[1])


def _place(frames: list[Any]) -> dict[str, Any]:
    """Where in the step the job was."""
    files = [frame.f_code.co_filename.replace(os.sep, "/") for frame in frames]
    calls = [frame.f_locals for frame in frames if frame.f_code.co_name == "_call_impl"]
    phase = "forward" if calls else "loading"
    phase = "optimizer" if any("/torch/optim/" in file for file in files) and not calls else phase
    phase = "backward" if any("/torch/autograd/__init__" in file for file in files) else phase
    # The frameworks among these decide how the remedies are worded.
    libraries = sorted({file.rpartition("-packages/")[2] for file in files if "-packages/" in file})
    place: dict[str, Any] = {"phase": phase, "progress": 1.0, "files": libraries}
    if calls:
        blocks = repeated_blocks(calls[0]["self"])
        inside = [blocks.index(call["self"]) for call in calls if call["self"] in blocks]
        place["progress"] = (inside[0] + 1) / len(blocks) if inside else 1.0
    others = ("-packages/", os.path.dirname(os.path.dirname(__file__)))
    own = [f for f, file in zip(frames, files) if not any(part in file for part in others)]
    if own:
        place["source"] = f"{own[-1].f_code.co_filename}({own[-1].f_lineno})"
    given = tensors_in([calls[0].get("args"), calls[0].get("kwargs")]) if calls else []
    named = [value for frame in own for value in frame.f_locals.values()]
    batches = given or [t for t in tensors_in(named) if not t.requires_grad and t.dim() > 1]
    place["batch"] = next((len(tensor) for tensor in batches if tensor.dim() > 0), 0)
    place["tokens"] = next(
        (t.numel() for t in batches if t.dim() == 2 and t.dtype == torch.long), 0
    )
    return place


def _is_checkpointed(module: torch.nn.Module) -> bool:
    is_ours = "checkpointing" in Settings.from_environment().apply.split(",")
    return is_ours or vars(module).get("gradient_checkpointing") is True


def _vocabulary(modules: list[Any]) -> int:
    """Of a model that scores every word at each token, or else 0."""
    tables = {m.num_embeddings for m in modules if isinstance(m, torch.nn.Embedding)}
    heads = {m.out_features for m in modules if isinstance(m, torch.nn.Linear)}
    return max((size for size in tables & heads if size == max(tables)), default=0)


def _full_device(error: BaseException) -> torch.device:
    if not torch.cuda.is_initialized():
        return torch.device("cpu")
    named = re.search(r"GPU (\d+) has", str(error))
    return torch.device("cuda", int(named[1]) if named else torch.cuda.current_device())


def _held_bytes(weights: Iterable[Any]) -> int:
    return sum(getattr(weight, "_local_tensor", weight).nbytes for weight in weights)


def _examine(error: BaseException) -> dict[str, Any]:
    objects = gc.get_objects()

    def every(kind: type) -> list[Any]:
        return [found for found in objects if issubclass(type(found), kind)]

    census = _StorageCounter(_full_device(error))
    # A sharded parameter is of another class, and only says that it is one.
    weights = [
        w for w in every(torch.Tensor) if isinstance(w, torch.nn.Parameter) and not w.is_meta
    ]
    optimizers, modules = every(torch.optim.Optimizer), every(torch.nn.Module)
    trained = [
        w for o in optimizers for g in o.param_groups for w in g["params"] if w.requires_grad
    ]
    caches = [vars(c) for c in objects if type(c).__module__ == "transformers.cache_utils"]
    moments = max(
        (_MOMENTS.get(type(o).__name__, int(bool(o.defaults.get("momentum")))) for o in optimizers),
        default=0,
    )
    facts = _place([frame for frame, _ in traceback.walk_tb(error.__traceback__)])
    facts.update(
        weight_bytes=census.claim(weights),
        gradient_bytes=census.claim(weight.grad for weight in weights),
        optimizer_bytes=census.claim(tensors_in([list(o.state.values()) for o in optimizers])),
        kv_cache_bytes=census.claim(tensors_in(caches)),
    )
    held = sum(value for key, value in facts.items() if key.endswith("_bytes"))
    saved = _saved_for_backward(every(torch.Tensor), census)
    logits = facts.pop("tokens") * _vocabulary(modules)
    # Each is in 16 or 32 bits, and may lack the last token.
    sizes = [size for _, size in saved] + [census.claim([t]) for t in every(torch.Tensor)]
    held_logit_bytes = sum(size for size in sizes if 1.9 * logits <= size <= 4 * logits)
    if facts["phase"] == "loading" and saved:
        facts["phase"] = "forward"  # in the loss
    allocated = reserved = held + sum(sizes)
    capacity = _bytes_in("total capacity of {}", error)
    if census.device.type == "cuda":
        allocated = torch.cuda.memory_allocated(census.device)
        reserved = torch.cuda.memory_reserved(census.device)
        capacity = reserved + torch.cuda.mem_get_info(census.device)[0]
        capacity = _bytes_in("{} allowed", error) or capacity  # by set_per_process_memory_fraction
    return {
        **facts,
        "activation_bytes": max(0, allocated - held),
        "logit_bytes": 4 * logits,
        "held_logit_bytes": held_logit_bytes,
        "allocated_bytes": allocated,
        "reserved_bytes": reserved,
        "capacity_bytes": capacity,
        "stranded_bytes": _bytes_in("{} is reserved by PyTorch but unallocated", error),
        "requested_bytes": _bytes_in("Tried to allocate {}", error),
        "model_bytes": _held_bytes(weights) if facts["phase"] == "loading" else 0,
        "fp32_bytes": _held_bytes(w for w in weights if w.dtype == torch.float32),
        "trainable_bytes": _held_bytes(trained),
        "full_optimizer_bytes": moments * _held_bytes(trained),
        "trains": int(bool(optimizers)),
        "layers": max(
            (len(m) for m in modules if isinstance(m, (torch.nn.ModuleList, torch.nn.Sequential))),
            default=0,
        ),
        "checkpoints": int(any(map(_is_checkpointed, modules))),
        "tensors": saved[:MAX_TENSORS],
    }


def examine_if_out_of_memory() -> bool:
    """Call as the process exits. True if it died of that."""
    error = getattr(sys, "last_value", None)
    while error is not None and not isinstance(error, torch.cuda.OutOfMemoryError):
        error = error.__cause__ or error.__context__
    if error is None:
        return False
    with quietly():  # the search touches deprecated objects
        crash = _examine(error)
    stem = own_stem() + "-out-of-memory"
    event = {"ph": "i", "name": "out of memory", "pid": 0, "tid": 0, "ts": 0}
    save("trace", {"outOfMemory": crash, "traceEvents": [event]}, stem)
    save("facts", {"recorder": "torch", "complete": True}, stem)
    return True
