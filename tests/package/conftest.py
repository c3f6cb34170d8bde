import os

import pytest

# Tests run side by side, and OpenMP's threads spin while they wait for a core.
os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture
def apply(capsys):
    """Puts fixes in force in this process, as `ridgeline.apply` does, until the test ends."""
    from in_force import InForce

    in_force = InForce(capsys)
    yield in_force
    in_force.undo()


@pytest.fixture(scope="session")
def python():
    from repositories import warm_python

    with warm_python() as words:
        yield words
