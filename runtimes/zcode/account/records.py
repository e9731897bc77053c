"""What the account service says, read with `lenient`."""

from typing import Any

from attrs import frozen

from acptree.protocol.structure import named
from acptree.runtimes.zcode.records import Amount


@frozen
class Project:
    project_id: str
    project_name: str = ""
    project_type: Any = None


@frozen
class Organization:
    organization_id: str
    organization_name: str = ""
    projects: tuple[Project, ...] = ()


@frozen
class Key:
    name: str
    api_key: str = named("apiKey", default="", repr=False)


@frozen
class Subscription:
    status: str
    in_current_period: bool
    product_name: str = ""
    product_id: str = ""


@frozen
class Limit:
    type: str
    unit: float
    number: float | None = None
    percentage: Amount = None
    next_reset_time: Amount = None


@frozen
class Data:
    """What an answer holds, where that is an object."""

    organizations: tuple[Organization, ...] = ()
    limits: tuple[Limit, ...] = ()
    expires_in: Amount = None
    expires_at: Amount = None
    server_time: Amount = named("server_time", default=None)


@frozen
class Allowance:
    """What a Start Plan, its entitlements and its balances all have."""

    plan_id: Any = named("plan_id", default=None)
    user_plan_id: Any = named("user_plan_id", default=None)
    entitlement_id: Any = named("entitlement_id", default=None)
    status: str = ""
    starts_at: Amount = named("starts_at", default=None)
    period_start: Amount = named("period_start", default=None)
    effective_at: Amount = named("effective_at", default=None)
    ends_at: Amount = named("ends_at", default=None)
    period_end: Amount = named("period_end", default=None)
    expires_at: Amount = named("expires_at", default=None)


@frozen
class Plan(Allowance):
    entitlements: tuple[Allowance, ...] = ()


@frozen
class Tokens(Allowance):
    show_name: str = named("show_name", default="")
    unit_type: str = named("unit_type", default="")
    meter: str = ""
    capabilities: tuple[str, ...] = ()
    total: Amount = named("total_units", default=None)
    used: Amount = named("used_units", default=None)
    available: Amount = named("available_units", default=None)
    states_available: Any = named("available_units", default=None)
    remaining: Amount = named("remaining_units", default=None)
