"""Notes where in the user's files the job makes what a patch might edit.

It leaves survey.json, which python/ridgeline/tools/patching/survey.py reads.
"""

from __future__ import annotations

import contextlib
import os
import platform
import sys
import traceback
from collections.abc import Iterator
from types import FrameType
from typing import Any

import torch
from torch.distributions import Distribution
from torch.utils.data import DataLoader, IterableDataset

from ..core import state
from ..core.cores import own_cores
from ..core.imports import loaded_files, when_imported
from ..core.models import Call, model_running
from ..core.patches import Function, lasting
from ..core.spool import save
from ..core.tensors import parameters_of, tensors_in
from ..observe.frames import owner_of
from .dataset_names import aliases_of

LIBRARIES = "torch", "transformers", "accelerate", "lightning", "pytorch_lightning"
MAX_SHAPES = 16  # that are counted
_ARGUMENTS = "gradient_checkpointing", "dataloader_num_workers", "torch_compile", "bf16", "fp16"
_CONVOLUTIONS = torch.nn.Conv2d, torch.nn.ConvTranspose2d
_FUSED = torch.optim.Adam, torch.optim.AdamW, torch.optim.SGD
_WRAPPERS = torch.nn.DataParallel, torch.nn.parallel.DistributedDataParallel

Site = dict[str, Any]


def _user_frames() -> list[FrameType]:
    """From the innermost. Generated code, such as a dataclass's, has no file."""
    frames = [
        (frame, frame.f_code.co_filename) for frame, _ in traceback.walk_stack(sys._getframe())
    ]
    return [
        frame for frame, file in frames if owner_of(file) == "user" and not file.startswith("<")
    ]


def _user_files() -> list[str]:
    files = (file for file in loaded_files() if file.endswith(".py") and owner_of(file) == "user")
    return sorted(map(os.path.realpath, files))


def _names_of(model: torch.nn.Module, frame: FrameType) -> Iterator[tuple[str, Any]]:
    """The expressions that stand for it in this frame, with their values.

    That is the model itself, its parallel wrapper, or the part of it that has all its weights.
    """
    weights = len(list(parameters_of(model)))
    cores = [part for part in model.modules() if len(list(parameters_of(part))) == weights]
    for name, value in list(frame.f_locals.items()):
        if issubclass(type(value), torch.nn.Module):
            for path, part in value.named_modules(prefix=name):
                is_it = part in cores or (isinstance(part, _WRAPPERS) and part.module is model)
                if is_it and all(word.isidentifier() for word in path.split(".")):
                    yield path, part


class Survey:
    def __init__(self) -> None:
        self._sites: dict[tuple[Any, ...], Site] = {}
        self._device = torch.device("cpu")
        self._after(DataLoader, "__init__", self._note_loader)
        self._after(torch.optim.Optimizer, "__init__", self._note_optimizer)
        self._before(DataLoader, "__iter__", self._note_epoch)
        self._before(torch.autograd, "backward", lambda *_, **__: self._site("backward"))
        self._before(torch.Tensor, "item", self._note_item)
        self._before(torch.Tensor, "__setitem__", self._note_write)
        self._before(Distribution, "_validate_sample", lambda *_: self._site("validation"))
        self._watch_framework("transformers.training_args", "TrainingArguments", "__post_init__")
        self._watch_framework("accelerate.accelerator", "Accelerator", "__init__")
        for package in ("lightning.pytorch", "pytorch_lightning"):
            self._watch_framework(f"{package}.trainer.trainer", "Trainer", "__init__")

    def save(self) -> None:
        if state.rank() or os.environ.get("RANK", "0") != "0":
            return
        on_gpu = self._device.type == "cuda"
        loaded = [name for name in LIBRARIES if name in sys.modules]
        content = {
            "device": self._device.type,
            "gpu": torch.cuda.get_device_name(self._device) if on_gpu else "",
            "has_tf32": on_gpu and torch.cuda.get_device_capability(self._device) >= (8, 0),
            "cores": own_cores(),
            "main": os.path.realpath(getattr(sys.modules["__main__"], "__file__", "")),
            "versions": [f"Python {platform.python_version()}"]
            + [f"{name} {sys.modules[name].__version__}" for name in loaded],
            "files": _user_files(),
            "sites": list(self._sites.values()),
        }
        save("json", content, os.path.join(os.environ["RIDGELINE_SPOOL"], "survey"))

    def wrap(self, model: torch.nn.Module, call: Call) -> Call:
        model_site = self._note_model(model)
        shapes: set[tuple[torch.Size, ...]] = set()

        def watched(*args: Any, **kwargs: Any) -> Any:
            result = call(*args, **kwargs)
            if state.is_being_traced() or state.is_in_backward():
                return result
            if len(shapes) < MAX_SHAPES:
                given = tensors_in((args, kwargs))
                shapes.add(tuple(tensor.shape for tensor in given if not tensor.is_nested))
                model_site["shapes"] = len(shapes)
            tracked = [output for output in tensors_in(result) if output.grad_fn is not None]
            if tracked and model.training:
                self._note_forward(model_site)
            site = self._site("call")
            site["is_evaluation"] = site.get("is_evaluation", True) and not model.training
            site["keeps_graph"] = site.get("keeps_graph", False) or bool(tracked)
            for output in tracked if site["is_evaluation"] else ():
                output.register_hook(lambda _: site.update(is_evaluation=False))
            return result

        return watched

    def _site(self, kind: str, frame: FrameType | None = None, name: str = "") -> Site:
        """The one entry of this kind for a line: by default, the user's innermost."""
        frame = frame or next(iter(_user_frames()), None)
        if frame is None:
            return {}
        key = kind, name, frame.f_code.co_filename, frame.f_lineno
        if key not in self._sites:
            file = os.path.realpath(frame.f_code.co_filename)
            self._sites[key] = {"kind": kind, "name": name, "file": file, "line": frame.f_lineno}
        return self._sites[key]

    def _site_that_makes(self, kind: str, made: object) -> Site:
        """Outside the constructors of the user's own subclasses."""
        callers = (frame for frame in _user_frames() if frame.f_locals.get("self") is not made)
        return self._site(kind, next(callers, None), type(made).__name__)

    def _before(self, owner: Any, name: str, note: Function) -> None:
        lasting.before(owner, name, lambda *a, **k: state.is_being_traced() or note(*a, **k))

    def _after(self, owner: Any, name: str, note: Function) -> None:
        def layer(plain: Function) -> Function:
            def patched(made: Any, /, *args: Any, **kwargs: Any) -> None:
                plain(made, *args, **kwargs)
                note(made)

            return patched

        lasting.add(owner, name, layer)

    def _watch_framework(self, module: str, kind: str, method: str) -> None:
        def note(made: Any) -> None:
            site = self._site_that_makes(kind, made)
            for name in _ARGUMENTS:
                site[name] = vars(made).get(name)
            site["optim"] = getattr(vars(made).get("optim"), "value", "")

        when_imported(module, lambda loaded: self._after(getattr(loaded, kind), method, note))

    def _note_loader(self, loader: Any) -> None:
        site = self._site_that_makes("loader", loader)
        site.update(
            workers=loader.num_workers,
            is_persistent=loader.persistent_workers,
            is_pinned=loader.pin_memory,
            is_iterable=isinstance(loader.dataset, IterableDataset),
            dataset=id(loader.dataset),
        )

    def _note_epoch(self, loader: Any) -> None:
        # A framework may have put a loader of its own in the place of the user's.
        for site in self._sites.values():
            if site.get("dataset") == id(loader.dataset) and not site.get("is_used"):
                site.update(is_used=True, **aliases_of(loader, _user_frames()))
                with contextlib.suppress(TypeError):  # its sampler may have no length
                    site["batches"] = 0 if site["is_iterable"] else len(loader)

    def _note_optimizer(self, optimizer: Any) -> None:
        defaults = optimizer.defaults
        self._site_that_makes("optimizer", optimizer)["can_fuse"] = (
            type(optimizer) in _FUSED and not defaults.get("fused") and defaults["foreach"] is None
        )

    def _note_item(self, tensor: torch.Tensor) -> None:
        if owner_of(sys._getframe(3).f_code.co_filename) == "user":
            self._site("item").update(
                is_float=tensor.is_floating_point(), has_dims=tensor.dim() > 0
            )

    def _note_write(self, tensor: torch.Tensor, index: Any, value: Any) -> None:
        if torch.is_tensor(index) and index.dtype == torch.bool and torch.is_tensor(value):
            site = self._site("masked_write")
            is_whole = index.shape == tensor.shape and index.device == tensor.device
            site["is_by_element"] = site.get("is_by_element", True) and is_whole and value.ndim == 1

    def _note_forward(self, model_site: Site) -> None:
        for frame in _user_frames():
            self._site("forward", frame)
            if model_running(frame) is not None:
                model_site["method"] = os.path.realpath(frame.f_code.co_filename), frame.f_lineno

    def _note_model(self, model: torch.nn.Module) -> Site:
        weights = list(parameters_of(model))
        self._device = next((w.device for w in weights if w.is_cuda), self._device)
        named = [
            (frame, *found) for frame in _user_frames()[::-1] for found in _names_of(model, frame)
        ]
        if not named:
            return {}
        frame, name, given = named[0]
        site = self._site("model", frame, name)
        site.update(
            shapes=0,
            has_attention=any("Attention" in type(part).__name__ for part in model.modules()),
            has_convolutions=any(isinstance(part, _CONVOLUTIONS) for part in model.modules()),
            has_only_2d_weights=all(weight.dim() < 5 for weight in weights),
            is_compiled=hasattr(model, "_orig_mod") or model._compiled_call_impl is not None,
            is_distributed=isinstance(given, _WRAPPERS[1]),
            is_replicated=isinstance(given, _WRAPPERS[0]) and len(given.device_ids) > 1,
            searches_cudnn=torch.backends.cudnn.benchmark,
        )
        return site
