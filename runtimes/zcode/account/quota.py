"""What the account service's figures mean: usage windows, and which models a Start Plan still pays for. No I/O."""

import enum
import time
from datetime import UTC, datetime
from typing import Any

from attrs import frozen

from acptree.protocol.jsonrpc.framing import Json
from acptree.protocol.structure import lenient
from acptree.runtimes.zcode.account.http import Unavailable
from acptree.runtimes.zcode.account.records import Allowance, Data, Plan, Tokens

RECHECK_SECONDS = 60

_MODEL_LIMITS = ("TOKENS_LIMIT", "CREDIT_LIMIT")
# id, kind and label of a window; then the types, unit and number (None for any) of the limit that it shows.
_CODING_WINDOWS = (
    ("model-5h", "five-hour", "Models · 5 hours", _MODEL_LIMITS, 3, 5),
    ("model-week", "weekly", "Models · week", _MODEL_LIMITS, 6, None),
    ("tools-month", "custom", "MCP/tools · month", ("TIME_LIMIT",), 5, 1),
)


def coding_windows(data: Any) -> list[Json]:
    windows = []
    for window_id, kind, label, types, unit, count in _CODING_WINDOWS:
        for limit in lenient(Data, data).limits:
            if limit.type in types and limit.unit == unit and count in (None, limit.number):
                percent = limit.percentage
                if percent is None:
                    raise Unavailable("the quota has no valid percentage")
                resets = limit.next_reset_time
                windows.append(_window(kind, window_id, label, percent, resets / 1000 if resets else None))
                break
    if not windows:
        raise Unavailable("the quota has no limit of a known kind")
    return windows


def _window(kind: str, window_id: str, label: str, percent: float, resets: float | None, model: str = "") -> Json:
    return {
        "kind": kind,
        "id": window_id,
        "label": label,
        "usedPercent": percent,
        "resetsAt": resets and _moment(resets).isoformat(timespec="milliseconds").replace("+00:00", "Z"),
        "model": model or None,
        "cost": None,
    }


def _moment(seconds: float) -> datetime:
    try:
        return datetime.fromtimestamp(seconds, UTC)
    except (OverflowError, OSError, ValueError):
        raise Unavailable("the quota has an impossible date") from None


class Standing(enum.Enum):
    """The states of a plan, in the order in which they explain an empty report. The value is that explanation."""

    LIVE = "live"
    PENDING = "not active yet"
    EXPIRED = "expired"
    OTHER = "no active balance"


@frozen
class Balance:
    standing: Standing
    models: tuple[str, ...]
    shown_name: str
    total: float | None
    used: float | None
    available: float | None
    ends: float | None


@frozen
class StartPlan:
    """The balances as they stood at `now`, by the service's clock."""

    balances: tuple[Balance, ...]
    now: float

    @staticmethod
    def parse(data: Any, clock: float | None) -> "StartPlan":
        match data:
            case {"plans": list(listed), "balances": list(rows)}:
                now = clock or lenient(Data, data).server_time or time.time()
                plans = lenient(tuple[Plan, ...], listed)
                return StartPlan(tuple(_balance(row, plans, now) for row in lenient(tuple[Tokens, ...], rows)), now)
        raise Unavailable("the answer to the balance lookup lists no plans or balances")

    def models(self, catalog: tuple[str, ...]) -> tuple[str, ...]:
        """Return the models of `catalog` that have tokens left."""
        funded = (balance for balance in self.balances if balance.standing is Standing.LIVE and balance.available)
        names = {name.lower() for balance in funded for name in balance.models or (balance.shown_name,)}
        return tuple(model for model in catalog if model.lower() in names)

    @property
    def good_for(self) -> float:
        """Return the seconds until the balances must be asked for again."""
        ends = (balance.ends for balance in self.balances if balance.standing is Standing.LIVE)
        return min([RECHECK_SECONDS, *(end - self.now for end in ends if end)])

    @property
    def label(self) -> str:
        standings = {Standing.OTHER, *(balance.standing for balance in self.balances)}
        best = next(standing for standing in Standing if standing in standings)
        return "Start Plan" if best is Standing.LIVE else f"Start Plan · {best.value}"

    def windows(self) -> list[Json]:
        return [
            _start_window(n, balance) for n, balance in enumerate(self.balances) if balance.standing is Standing.LIVE
        ]


def _balance(row: Tokens, all_plans: tuple[Plan, ...], now: float) -> Balance:
    plans = [plan for plan in all_plans if _belongs(row, plan)]
    active = [plan for plan in plans if plan.status.strip().lower() == "active"]
    spans: list[Allowance] = [row, *active]
    ends = min((end for each in spans for end in (each.ends_at, each.period_end, each.expires_at) if end), default=None)
    if row.entitlement_id is not None:
        spans += [each for plan in active for each in plan.entitlements if each.entitlement_id == row.entitlement_id]
    if not active:
        standing = Standing.EXPIRED if any(plan.status.lower() == "expired" for plan in plans) else Standing.OTHER
    elif ends and ends <= now:
        standing = Standing.EXPIRED
    elif any(
        start and start > now for each in spans for start in (each.starts_at, each.period_start, each.effective_at)
    ):
        standing = Standing.PENDING
    else:
        standing = Standing.LIVE if (row.unit_type, row.meter) == ("token", "model_usage") else Standing.OTHER
    models = tuple(name[6:].strip() for name in row.capabilities if name.lower().startswith("model:"))
    available = row.remaining if row.states_available is None else row.available
    return Balance(standing, models, row.show_name.strip(), row.total, row.used, available, ends)


def _belongs(row: Tokens, plan: Plan) -> bool:
    if row.user_plan_id and plan.user_plan_id:
        return bool(row.user_plan_id == plan.user_plan_id)
    return bool(row.plan_id and row.plan_id == plan.plan_id)


def _start_window(index: int, balance: Balance) -> Json:
    total = balance.total
    used = balance.used
    available = balance.available
    if not total or used is None or available is None or max(used, available) > total:
        raise Unavailable("a balance has amounts that are missing or do not add up")
    models = ", ".join(balance.models)
    until = f"until {_moment(balance.ends):%Y-%m-%d %H:%M} UTC" if balance.ends else ""
    label = " · ".join(filter(None, (f"{available:,.0f} / {total:,.0f} tokens", models, until)))
    return _window("custom", f"start-{index}", label, round(used / total * 100, 2), balance.ends, models)
