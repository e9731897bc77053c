import pytest

from acptree.runtimes.zcode.account.http import Unavailable
from acptree.runtimes.zcode.account.quota import StartPlan, coding_windows
from tests.support.fakes.zcode.account_service import balance

NOW = 1_800_000_000
CATALOG = ("GLM-5", "GLM-5-Turbo")
FIVE_HOURS = {"type": "TOKENS_LIMIT", "unit": 3, "number": 5}


@pytest.mark.parametrize(
    "limits",
    [
        [],
        [FIVE_HOURS],
        [FIVE_HOURS | {"percentage": -1}],
        [FIVE_HOURS | {"percentage": 1, "nextResetTime": 1e30}],
        None,
    ],
)
def test_a_coding_quota_that_makes_no_sense_is_not_shown(limits):
    with pytest.raises(Unavailable):
        coding_windows({"limits": limits})


@pytest.mark.parametrize(
    ("changes", "label", "models"),
    [
        ({}, "Start Plan", ("GLM-5-Turbo",)),
        ({"capabilities": [], "show_name": "glm-5"}, "Start Plan", ("GLM-5",)),
        ({"available_units": "0"}, "Start Plan", ()),
        ({"effective_at": NOW + 1}, "Start Plan · not active yet", ()),
        ({"period_end": str(NOW)}, "Start Plan · expired", ()),
        ({"meter": "search"}, "Start Plan · no active balance", ()),
        ({"plan_id": "another"}, "Start Plan · no active balance", ()),
    ],
)
def test_what_a_start_balance_pays_for(changes, label, models):
    plan = StartPlan.parse(balance(**changes), NOW)
    assert plan.label == label
    assert plan.models(CATALOG) == models
    assert len(plan.windows()) == (label == "Start Plan")


def test_the_users_own_plan_id_decides_when_both_have_one():
    data = balance(user_plan_id="old")
    data["plans"] = [
        {"plan_id": "p", "user_plan_id": name, "status": status}
        for name, status in (("new", "active"), ("old", "expired"))
    ]
    assert StartPlan.parse(data, NOW).label == "Start Plan · expired"


def test_a_balance_is_checked_again_when_it_ends_by_the_services_clock():
    assert StartPlan.parse(balance(), NOW).good_for == 60
    assert StartPlan.parse(balance(expires_at=1010) | {"server_time": 1000}, None).good_for == 10


@pytest.mark.parametrize("changes", [{"total_units": 0}, {"used_units": None}, {"used_units": 3e6}])
def test_amounts_that_do_not_add_up_are_not_shown(changes):
    with pytest.raises(Unavailable):
        StartPlan.parse(balance(**changes), NOW).windows()
