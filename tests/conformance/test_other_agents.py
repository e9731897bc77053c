import pytest

from tests.conformance.other_agents import AGENTS, judge
from tests.conformance.targets import not_passed


@pytest.mark.full
@pytest.mark.parametrize("name", AGENTS)
def test_each_built_in_profile_steers_its_real_agent(name, tmp_path):
    report = judge(
        name, tmp_path, "--jobs=1", "--only=prompts.text@v1,sessions.cwd@v1,cancel.tool@v1,history.context@v1"
    )
    assert not_passed(report) == {}
