"""What must happen before the job imports PyTorch."""

from __future__ import annotations

import os

from ..core.imports import when_imported
from . import batch_settings, handles, lightning_ranks, source
from .target import probe


def _start(_torch: object) -> None:
    from .session import start

    start()


def _spare_downloads(modeling: object) -> None:
    from .checkpoints import patch

    patch(modeling)


def install() -> None:
    if os.environ.get("LOCAL_RANK", "0") not in ("0", "-1"):
        os._exit(0)  # the first of a launcher's processes stands for them all
    # Compilers would see through the fake tensors, so their code runs as plain Python.
    os.environ.update(PYTORCH_JIT="0", TORCHDYNAMO_DISABLE="1")
    os.environ.setdefault("USE_HUB_KERNELS", "NO")  # Transformers would download CUDA code
    os.environ.setdefault("DS_ACCELERATOR", "cuda")  # DeepSpeed would ask the driver
    if probe and probe.gpus and "WORLD_SIZE" in os.environ:
        os.environ["WORLD_SIZE"] = str(probe.gpus)
    if probe and probe.setting:
        batch_settings.change(probe.setting, probe.batch)
    handles.install()
    source.install()
    when_imported("torch", _start)
    # These may be what imports PyTorch, and would then be half loaded as it starts.
    when_imported("transformers.modeling_utils", _spare_downloads)
    lightning_ranks.install()
