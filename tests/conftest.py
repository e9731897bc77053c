import pkgutil

import pytest
from hypothesis import settings

from acptree.conformance.model import ScriptedModel
from tests.harness.lab import Lab
from tests.harness.rigs import RIGS

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def lab(tmp_path):
    with ScriptedModel() as model:
        lab = Lab(tmp_path, model)
        yield lab
        lab.finish()


@pytest.fixture(params=list(RIGS))
def rig(request, lab):
    return pkgutil.resolve_name(RIGS[request.param])(lab)


@pytest.fixture(params=[1, 2], ids=["v1", "v2"])
def version(request):
    return request.param
