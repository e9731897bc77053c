import psutil
import pytest


@pytest.fixture
def unstretched(monkeypatch):
    """For tests that wait for something that never comes, which would only take longer on a busy machine."""
    monkeypatch.setattr(psutil, "getloadavg", lambda: (0, 0, 0))
