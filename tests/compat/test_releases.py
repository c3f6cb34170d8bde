"""A program that was written against a release keeps working."""

from pathlib import Path

import pytest
from surface import surface


@pytest.mark.parametrize("release", sorted(Path(__file__).parent.glob("release-*.txt")))
def test_nothing_that_was_released_is_gone(release):
    assert sorted(set(release.read_text().splitlines()) - surface()) == []
