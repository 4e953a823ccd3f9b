"""The most that a skill could gain, were it to mend every fault that it addresses."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from fractions import Fraction
from statistics import mean

from learning.evidence.members import Member
from learning.release.gates import COHORT_SIZE, MIN_MEAN_IMPROVEMENT, MIN_NET_WINS, Gate, at_least
from ledger.database.rows import View


class Prospect(View, frozen=True):
    # Those of the window that a cohort would be like.
    conversations: int
    # Mean improvement and net wins, which a rare fault cannot clear, each at its best case.
    gates: list[Gate]

    @property
    def is_enough(self) -> bool:
        return all(gate.passed for gate in self.gates)


def best_case(
    members: Sequence[Member], failed: Mapping[str, Collection[str]], dimension_count: int
) -> Prospect:
    """`failed` has the dimensions of each failing member. A conversation counts once."""
    faults = defaultdict(list)
    for member in members:
        faults[member.conversation].append(len(failed.get(member.id, ())))

    def share(most: int) -> Fraction | None:
        shares = [mean(Fraction(min(n, most), most) for n in some) for some in faults.values()]
        return mean(shares) if shares else None

    failing = share(1)
    gates = [
        at_least("mean_improvement", share(dimension_count), MIN_MEAN_IMPROVEMENT),
        at_least("net_wins", failing and failing * COHORT_SIZE, MIN_NET_WINS),
    ]
    return Prospect(len(faults), gates)
