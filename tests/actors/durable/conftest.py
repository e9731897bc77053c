import pytest

from tests.support.terminal import Threads


@pytest.fixture
def threads(lab):
    threads = Threads(lab)
    yield threads
    threads.finish()
