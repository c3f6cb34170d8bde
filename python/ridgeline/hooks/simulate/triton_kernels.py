"""A Triton kernel is not compiled. It is taken to pass once over each tensor that it is given."""

from __future__ import annotations

from typing import Any

from ..core.imports import when_imported
from . import notes
from .calls import call_of
from .device import device
from .log import log
from .storages import fake_of, tensors_in


def _launch(kernel: Any, *args: Any, **kwargs: Any) -> None:
    name = kernel.__name__
    if "tl.dot" in kernel.src:
        message = f"The Triton kernel {name} multiplies matrices, and is timed by its bytes alone."
        notes.note("triton-matmul", f"{message} The step is longer than is said.")
    notes.note("triton", f"Triton kernels such as {name} are timed by their tensors' bytes.")
    log.arrive()
    with device.off():
        tensors = tensors_in([*args, *kwargs.values()])
        call = {**call_of(name, tensors), "name": f"triton_{name}"}
        for tensor in tensors:  # it may have written any of them, though seldom its indices
            if tensor.is_floating_point() and (fake := fake_of(tensor)) is not None:
                fake.values = None
    log.note_sequence(False)
    log.launch(log.number_of(call))
    device.on_launch()
    log.leave()


def _take_first_config(tuner: Any, *args: Any, **kwargs: Any) -> Any:
    return tuner.fn.run(*args, **{**tuner.configs[0].all_kwargs(), **kwargs})


def install() -> None:
    when_imported("triton.runtime.jit", lambda jit: setattr(jit.JITFunction, "run", _launch))
    when_imported(
        "triton.runtime.autotuner",
        lambda module: setattr(module.Autotuner, "run", _take_first_config),
    )
