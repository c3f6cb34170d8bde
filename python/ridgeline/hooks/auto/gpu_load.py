"""The share of the time in which the job's GPU runs a kernel, as its driver measures it."""

from __future__ import annotations

import ctypes
import statistics
from collections import deque
from typing import Any

import torch

from ..core import state

RECENT_SAMPLES = 30


class GpuLoad:
    def __init__(self) -> None:
        self._percents: deque[int] = deque(maxlen=RECENT_SAMPLES)
        self._library: Any = None
        self._device = ctypes.c_void_p()
        self._has_looked = False

    @property
    def busy_share(self) -> float | None:
        """Of late. None if it is not known."""
        return statistics.median(self._percents) / 100 if self._percents else None

    def sample(self) -> None:
        if not self._has_looked and state.gpus():
            self._has_looked = True
            self._open(state.gpus()[0])
        elif self._device:
            percents = (ctypes.c_uint * 2)()  # of the cores, and of the memory
            if self._library.nvmlDeviceGetUtilizationRates(self._device, percents) == 0:
                self._percents.append(percents[0])

    def _open(self, gpu: torch.device) -> None:
        try:
            self._library = ctypes.CDLL("libnvidia-ml.so.1")
        except OSError:
            return
        uuid = f"GPU-{getattr(torch.cuda.get_device_properties(gpu), 'uuid', '')}"
        if self._library.nvmlInit_v2() == 0:
            self._library.nvmlDeviceGetHandleByUUID(uuid.encode(), ctypes.byref(self._device))
