import pytest

from tests.support.fakes.zcode.account_service import AccountService
from tests.support.fakes.zcode.rig import ZCodeRig


@pytest.fixture
def zcode(lab):
    rig = ZCodeRig(lab)
    yield rig
    assert rig.noted("violation") == []


@pytest.fixture
def service(zcode):
    """The user is signed in, to this mock."""
    with AccountService() as service:
        zcode.sign_in(service)
        yield service
