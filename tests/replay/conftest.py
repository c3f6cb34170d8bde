"""These tests share one engine, which stays in their process. So they are run apart from others."""

import sys
import types
import unittest

import pytest
import torch
from comparing import DEVICE
from hooks.replay.build import Build
from hooks.replay.engine import Engine

torch.backends.cudnn.deterministic = True
# The module of PyTorch's samples imports this package, for a base class that is not used here.
sys.modules.setdefault("expecttest", types.SimpleNamespace(TestCase=unittest.TestCase))


@pytest.fixture(scope="session")
def engine():
    torch.set_num_threads(1)
    engine = Engine(Build(DEVICE).wait(), may_rest=False)
    yield engine
    engine.stop()
    assert not engine.tally().stopped
