"""Python imports this at start-up, since `ridgeline run` puts its folder first on PYTHONPATH."""

import importlib
import os
import sys


def _start() -> None:
    try:
        importlib.import_module("_ridgeline_hooks.startup").install()
    except Exception as error:
        sys.stderr.write(f"ridgeline: cannot hook into this Python: {error!r}\n")

    # Step aside, and load the sitecustomize that this one hides, if there is one.
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != here]
    ours = sys.modules.pop("sitecustomize")
    try:
        importlib.import_module("sitecustomize")
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", ours)


_start()
