"""Says why a GPU job is slow, and what each fix would save.

>>> result = ridgeline.report("trace.json.gz")
>>> result.verdict.bound, result.step.real_ms
>>> ridgeline.whatif("trace.json.gz", apply=["amp", "compile"]).after.step_ms
"""

from . import _core
from ._analysis import diff, report, whatif
from ._apply import apply
from ._core import Error
from ._jobs import run, tune
from ._planning import estimate, gpus, plan_serving, plan_training
from ._record import Recording, record
from .results import Diff, Report, ServingPlan, TrainingPlan, Tuning, WhatIf

__version__: str = _core.call("version")

__all__ = [
    "Diff",
    "Error",
    "Recording",
    "Report",
    "ServingPlan",
    "TrainingPlan",
    "Tuning",
    "WhatIf",
    "__version__",
    "apply",
    "diff",
    "estimate",
    "gpus",
    "plan_serving",
    "plan_training",
    "record",
    "report",
    "run",
    "tune",
    "whatif",
]
