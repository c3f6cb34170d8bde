"""Says why a GPU job is slow, and what each fix would save.

>>> result = ridgeline.report("trace.json.gz")
>>> result.verdict.bound, result.step.real_ms
>>> ridgeline.whatif("trace.json.gz", apply=["amp", "compile"]).after.step_ms
"""

from ._analysis import report, whatif
from ._core import Error
from ._core import version as __version__
from ._record import Recording, record
from .results import Report, WhatIf

__all__ = ["Error", "Recording", "Report", "WhatIf", "__version__", "record", "report", "whatif"]
