"""The job's own time, which stands still during an audit."""

from __future__ import annotations

import time

from ..core import state


def job_seconds() -> float:
    return time.perf_counter() - state.audit_s


def synchronized_job_seconds() -> float:
    return state.synchronized_seconds() - state.audit_s
