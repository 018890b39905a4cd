"""A program written against a release keeps working."""

import pytest

from tests.release import interface
from tests.release.test_stored import RELEASES

pytestmark = pytest.mark.slow


def test_nothing_that_was_released_has_gone(cluster):
    present = {*interface.declared(), *interface.used(cluster)}
    for release in RELEASES:
        released = set((release / "interface.txt").read_text().splitlines())
        assert sorted(released - present) == [], release.name
