from __future__ import annotations

import os

from . import _core


def apply(fixes: str | os.PathLike[str]) -> None:
    """Applies fixes to this process. Call it before the model first runs.

    `fixes` is "auto", the path of a tune.json, or a list such as "amp,workers=4".
    Raises `ridgeline.Error`.
    """
    choices = _core.call("applicable_choices", [fixes])
    if os.environ.get("RIDGELINE_TRIAL") or os.environ.get("RIDGELINE_APPLY"):
        return  # `tune` or `run --apply` is choosing the fixes

    # Imported here, as they need PyTorch, and the rest of the package does not.
    from .hooks.attach import attach
    from .hooks.core.settings import Settings

    attach(str, Settings(apply=",".join(choices), records=False))
