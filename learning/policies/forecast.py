"""What a first skill should take, in days and in money, if the first candidate passes."""

import math

import msgspec
from sqlalchemy import Connection, func, select

from learning.evidence.lanes import HELD_OUT_ONE_IN
from learning.evidence.windows import WINDOW_SIZE
from learning.judges.reviewing import SUBCALL_CASES
from learning.policies.policy import Policy
from learning.policies.tariffs import tariff_of
from learning.release import canary
from learning.release.gates import COHORT_SIZE
from learning.skills.lineup import CANARY_ONE_IN
from ledger.accounts.actors import Actor
from ledger.clock import day_of
from ledger.database.rows import View, total
from ledger.money import format_usd
from ledger.runs.tables import balances
from wire.usage import Demand, Usage

_RECENT_DAYS = 7
_DAYS_IN_MONTH = 30
# Tokens beside the cases themselves. The inputs are the prompts' sizes. The outputs, thinking
# included, are assumed.
GRADE_USAGE = Usage(input_tokens=1_400, output_tokens=1_000)
_REVIEW_SUBCALL = Usage(input_tokens=1_500, output_tokens=4_000)
_PROPOSAL = Usage(input_tokens=5_000, output_tokens=4_000)
# Both arms of each request, and two more votes on both for the third whose scores differ.
_VALIDATION_GRADES = 2 * COHORT_SIZE + 4 * COHORT_SIZE // 3


class Traffic(View, frozen=True):
    """The endpoint's commonest model over the last week, or an assumption while it has had none."""

    measured: bool
    requests_per_day: int
    input_tokens: int
    output_tokens: int
    request_microusd: int


class Forecast(View, frozen=True):
    traffic: Traffic
    requests: int
    cost_microusd: int
    # None if there would never be one, and then `obstacles` say why.
    days: int | None
    obstacles: list[str]


def forecast_first_skill(tx: Connection, actor: Actor, policy: Policy, at_ms: int) -> Forecast:
    """Raises ConflictError if the grader has no price."""
    config = policy.config
    tariff = tariff_of(
        tx, actor, policy.organization_id, config.evaluation_binding_id, config.grader_model, at_ms
    )

    def cost(usage: Usage, case_tokens: int = 0) -> int:
        whole = msgspec.structs.replace(usage, input_tokens=usage.input_tokens + case_tokens)
        return tariff.cost_microusd(whole)

    assumed = Usage(input_tokens=1_000, output_tokens=300)
    traffic = _recent_traffic(tx, policy, day_of(at_ms)) or Traffic(
        False, 1_000, assumed.input_tokens, assumed.output_tokens, cost(assumed)
    )
    case_tokens = traffic.input_tokens + traffic.output_tokens
    grade, replay = cost(GRADE_USAGE, case_tokens), traffic.request_microusd
    subcall = cost(_REVIEW_SUBCALL, SUBCALL_CASES * case_tokens)
    review = math.ceil(WINDOW_SIZE / SUBCALL_CASES) * subcall + cost(_PROPOSAL)
    validation = 2 * COHORT_SIZE * replay + _VALIDATION_GRADES * grade
    canary_cost = canary.RESERVED_GRADES * grade + canary.RESERVED_REPLAYS * replay
    # A request that sets no output limit is held at the model's.
    largest_hold = tariff.worst_case_microusd(Demand())

    requests = COHORT_SIZE * HELD_OUT_ONE_IN + canary.ARM_SIZE * CANARY_ONE_IN
    obstacles = _obstacles(policy, traffic, canary.reserve_microusd(grade, replay, largest_hold))
    total_microusd = review + validation + canary_cost
    days = None if obstacles else _days(policy, requests / traffic.requests_per_day, total_microusd)
    return Forecast(traffic, requests, total_microusd, days, obstacles)


def _obstacles(policy: Policy, traffic: Traffic, reserve_microusd: int) -> list[str]:
    config, found = policy.config, []
    if config.daily_cap_microusd < reserve_microusd:
        found.append(
            "At that cost these caps could never pay for a skill. A canary starts once its "
            f"grading, about {about_usd(reserve_microusd)}, is reserved, and the daily cap is "
            f"{format_usd(config.daily_cap_microusd)}."
        )
    needed = canary.ARM_SIZE * CANARY_ONE_IN
    if traffic.measured and traffic.requests_per_day * config.canary_hours < needed * 24:
        found.append(
            f"A canary needs {needed:,} requests within {config.canary_hours} hours, and the "
            f"endpoint has {traffic.requests_per_day:,} a day. Send more, or raise `canaryHours`."
        )
    return found


def about_usd(microusd: int) -> str:
    """Rounded up to a cent."""
    return format_usd(-(-microusd // 10_000) * 10_000)


def _days(policy: Policy, traffic_days: float, total_microusd: int) -> int:
    config = policy.config
    waited_months = (total_microusd - 1) // max(config.monthly_cap_microusd, 1)
    paying_days = total_microusd / max(config.daily_cap_microusd, 1)
    return math.ceil(max(traffic_days, paying_days, waited_months * _DAYS_IN_MONTH))


def _recent_traffic(tx: Connection, policy: Policy, today: int) -> Traffic | None:
    answered = total(balances.c.runs - balances.c.failed_runs)
    sums = map(total, balances.c["input_tokens", "output_tokens", "settled_microusd"])
    commonest = (
        select(func.min(balances.c.day), answered, *sums)
        .filter_by(organization_id=policy.organization_id, endpoint_id=policy.endpoint_id)
        .filter_by(category="generation")
        .where(balances.c.day.in_(range(today - _RECENT_DAYS, today + 1)))
        .where(balances.c.output_tokens > 0)
        .group_by(balances.c.model)
        .having(answered > 0)
        .order_by(answered.desc())
    )
    if (row := tx.execute(commonest.limit(1)).first()) is None:
        return None
    first_day, requests, *totals = row
    per_day = math.ceil(requests / max(today - first_day, 1))
    return Traffic(True, per_day, *(each // requests for each in totals))
