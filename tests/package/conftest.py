import os
import sys

import pytest

# Tests run side by side, and OpenMP's threads spin while they wait for a core.
os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture(autouse=True)
def new_job():
    """The appliers remember for a whole process, and one fix declines where another is applied."""
    yield
    if ledger := sys.modules.get("hooks.appliers._ledger"):
        for record in (ledger._lines, ledger._models, ledger._reasons, ledger._failures):
            record.clear()
    if state := sys.modules.get("hooks.core.state"):
        state.trains = False
