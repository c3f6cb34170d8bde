"""The share of the time in which the job's GPU runs a kernel, as its driver measures it."""

from __future__ import annotations

import contextlib
import ctypes
import statistics
import threading
import time
from collections import deque

import torch

from ..core import state

LIMITING_BUSY_SHARE = 0.8  # from which the GPU counts as the job's limit
INTERVAL_S = 0.25
MIN_SAMPLES = 4
RECENT_SAMPLES = 40


class GpuLoad:
    """It has a thread of its own, since the driver may take long to answer."""

    def __init__(self) -> None:
        self._percents: deque[int] = deque(maxlen=RECENT_SAMPLES)
        self._has_begun = self._has_stepped = False

    @property
    def busy_share(self) -> float | None:
        """Of late. None if it is not known."""
        percents = self._percents.copy()
        return statistics.median(percents) / 100 if len(percents) >= MIN_SAMPLES else None

    def note_step(self) -> None:
        self._has_stepped = True
        if not self._has_begun and (gpus := state.gpus()):
            self._has_begun = True
            uuid = f"GPU-{getattr(torch.cuda.get_device_properties(gpus[0]), 'uuid', '')}"
            threading.Thread(
                target=self._sample, args=[uuid], name="ridgeline-load", daemon=True
            ).start()

    def _sample(self, uuid: str) -> None:
        with contextlib.suppress(OSError):
            nvml, device = ctypes.CDLL("libnvidia-ml.so.1"), ctypes.c_void_p()
            if nvml.nvmlInit_v2() or nvml.nvmlDeviceGetHandleByUUID(
                uuid.encode(), ctypes.byref(device)
            ):
                return
            percents = (ctypes.c_uint * 2)()  # of the cores, and of the memory
            while nvml.nvmlDeviceGetUtilizationRates(device, percents) == 0:
                if self._has_stepped:
                    self._percents.append(percents[0])
                self._has_stepped = False
                time.sleep(INTERVAL_S)
