"""What must happen before the job imports PyTorch."""

from __future__ import annotations

import os

from ..core.imports import when_imported


def _start(_torch: object) -> None:
    from .session import start

    start()


def install() -> None:
    if os.environ.get("LOCAL_RANK", "0") not in ("0", "-1"):
        os._exit(0)  # the first of a launcher's processes stands for them all
    # Compilers would see through the fake tensors, so their code runs as plain Python.
    os.environ.update(PYTORCH_JIT="0", TORCHDYNAMO_DISABLE="1")
    os.environ.setdefault("USE_HUB_KERNELS", "NO")  # Transformers would download CUDA code
    when_imported("torch", _start)
