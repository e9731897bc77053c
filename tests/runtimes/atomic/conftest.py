import pytest

from tests.support.fakes.atomic.rig import Fake


@pytest.fixture
def fake(lab):
    return Fake(lab)
