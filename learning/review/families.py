"""What can still be read of an Atlas: its open families, with the findings behind them."""

from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace
from sqlalchemy import Connection, Select, select

from learning.judges.findings import Family, Finding
from learning.review.checkpoints import Checkpoint, FamilyState, Wording
from learning.review.notes import NoteReader
from learning.review.tables import links, results

# How many of a family's newest findings are its examples and its support.
RECENT_FINDINGS = 24


class Sighting(msgspec.Struct, frozen=True):
    """A finding, and where it was made."""

    finding: Finding
    # Its place among the member's findings.
    index: int
    conversation: str


class OpenFamily(msgspec.Struct, frozen=True):
    """One open family. Its sightings are the newest first, and none is of a suspect member."""

    state: FamilyState
    # None once its note has gone.
    wording: Wording | None
    sightings: list[Sighting]

    def family(self, newer: Sequence[Sighting] = ()) -> Family:
        """As a judge is told of it. If its own words have gone, a finding's stand in."""
        sightings = [*(each for each in newer if not each.finding.suspect), *self.sightings]
        example = sightings[0].finding
        wording = self.wording or Wording(example.pattern, example.summary)
        return Family(
            self.state.id,
            wording.name or "",
            wording.description or "",
            self.state.dimension,
            len({each.conversation for each in sightings}),
            tuple(replace(each.finding, family_id=self.state.id) for each in sightings),
        )


def load_open_families(reader: NoteReader, head: Checkpoint | None) -> list[OpenFamily]:
    if head is None:
        return []
    states, recent = head.open_families, select_links(head.atlas_id).limit(RECENT_FINDINGS)
    rows = [
        reader.tx.execute(recent.where(links.c.family_id.in_([each.id, *each.absorbed_ids]))).all()
        for each in states
    ]
    findings = reader.read((row.note_id for some in rows for row in some), list[Finding])
    wordings = reader.read((each.note_id for each in states), Wording)
    open_families = []
    for state, some in zip(states, rows, strict=True):
        sightings = [
            Sighting(found[row.finding], row.finding, row.conversation)
            for row in some
            if isinstance(found := findings[row.note_id], list) and not found[row.finding].suspect
        ]
        wording = wordings[state.note_id]
        open_families.append(
            OpenFamily(state, wording if isinstance(wording, Wording) else None, sightings)
        )
    return open_families


def families_of(open_families: Iterable[OpenFamily]) -> list[Family]:
    """Those that still have evidence."""
    return [each.family() for each in open_families if each.sightings]


def select_links(atlas_id: str) -> Select[*tuple[Any, ...]]:
    """Newest first, each with its member's result."""
    same = (results.c.review_id == links.c.review_id) & (results.c.member_id == links.c.member_id)
    return (
        select(links, results.c.conversation, results.c.facts, results.c.note_id)
        .join(results, same)
        .where(links.c.atlas_id == atlas_id)
        .order_by(links.c.id.desc())
    )


def load_filings(tx: Connection, review_id: str) -> dict[tuple[str, int], str]:
    """The family of each finding that a review filed, by its member and its place."""
    rows = tx.execute(select(links).filter_by(review_id=review_id))
    return {(row.member_id, row.finding): row.family_id for row in rows}
