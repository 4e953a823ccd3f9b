"""Strategies: campaigns' remediation candidates. One that is handed off has its release's pairs."""

from collections.abc import Iterator

import msgspec

from learning.evaluations.campaigns.campaign import load_campaign
from learning.evaluations.campaigns.remediations import Remediation
from learning.evaluations.campaigns.tables import remediations
from learning.history.pages import Unverified, require
from learning.history.procedures import Procedure, ReleasedSkill
from learning.history.selections import (
    EvidenceKind,
    HistoryStruct,
    ResourceScope,
    ResourceSelection,
)
from learning.history.walks import (
    AnyRow,
    CatalogEntry,
    Company,
    Details,
    Evidence,
    Resource,
    Search,
    title_of,
)
from learning.release.candidate import Source
from learning.release.tables import releases


class Strategy(HistoryStruct, frozen=True):
    """`original` names the campaign that proposed it, and its backtest."""

    instructions: str
    original: Remediation
    procedure: Procedure | None


class StrategyDetails(Details, frozen=True, tag="strategy"):
    record: Strategy


def walk(company: Company, search: Search) -> Iterator[Unverified[Resource]]:
    return company.newest(remediations, search, _Strategy)


class _Strategy(Resource):
    def __init__(self, company: Company, row: AnyRow) -> None:
        self._remediation = found = msgspec.convert(row, Remediation, from_attributes=True)
        campaign, subject = load_campaign(company.tx, found.campaign_id), f"Strategy {found.id}"
        require(campaign.organization_id == company.id, subject, "its campaign is another's")
        self._released = None
        status = "rejected" if found.state == "rejected" else "candidate"
        if found.release_id:
            opened = next(
                company.newest(releases, Search(id=found.release_id), ReleasedSkill), None
            )
            self._released = opened.verify() if opened else None
            source = self._released and self._released.release.source
            require(source == Source("campaign", campaign.id), subject, "its release is another's")
        scope = ResourceScope(
            project_id=campaign.plan.endpoint_id,
            agent_id=campaign.plan.agent_id,
            mission_id=campaign.id,
            visibility="shared",
        )
        self.entry = CatalogEntry(
            ResourceSelection("strategy", found.id, scope),
            title_of(" ".join(rule.text for rule in found.rules)),
            self._released.entry.status if self._released else status,
            self._released.entry.revision if self._released else None,
            found.created_at_ms,
        )

    def details(self) -> StrategyDetails:
        procedure = self._released.details().record if self._released else None
        return StrategyDetails(Strategy(self._remediation.text, self._remediation, procedure))

    def evidence(self, kind: EvidenceKind, after: int) -> Iterator[Unverified[Evidence | None]]:
        return self._released.evidence(kind, after) if self._released else iter(())
