import pytest

from tests.runtimes.atomic.rig import Fake


@pytest.fixture
def fake(lab):
    return Fake(lab)
