"""Names the settings of PyTorch that slow a job, and that a script may have left on."""

from __future__ import annotations

import torch

from ..core.cores import own_cores
from ..core.messages import warn

_MAX_THREADS_PER_CORE = 2


def note_slow_settings() -> None:
    threads, cores = torch.get_num_threads(), own_cores()
    settings = {
        "anomaly detection is on, which checks every gradient": torch.is_anomaly_enabled(),
        "deterministic algorithms are on, which rules out some fast kernels": (
            torch.are_deterministic_algorithms_enabled() or torch.backends.cudnn.deterministic
        ),
        "cuDNN is off, so convolutions take slower kernels": not torch.backends.cudnn.enabled,
        "the default type is float64, which most GPUs are slow at": (
            torch.get_default_dtype() == torch.float64
        ),
        f"PyTorch has {threads} threads for {cores} cores, so its ops on the CPU wait for each "
        f"other. Call torch.set_num_threads({cores})": threads > _MAX_THREADS_PER_CORE * cores,
    }
    for setting, is_on in settings.items():
        if is_on:
            warn(f"in this job {setting}.")
