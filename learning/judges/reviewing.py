"""The reviewer: what went wrong in each of many cases, with none left out."""

import hashlib
import math
from collections.abc import Iterator, Sequence
from typing import Literal

import msgspec

from learning.calls.model import Ask
from learning.calls.work import gather
from learning.judges import forms
from learning.judges.cases import Case, output_of
from learning.judges.consulting import (
    Limitation,
    MalformedError,
    Question,
    Subcall,
    consult,
    consult_once,
)
from learning.judges.fences import Block, Size, size_of
from learning.judges.findings import Family, Finding, Name, Sentences, describe_family, labelled
from learning.judges.judge import Judge
from learning.judges.transcripts import Transcript, transcribe
from learning.judges.validity import check_validity
from ledger.database.rows import View
from wire.document import Object

# A model reads the middle of a long prompt less well, so subcalls are far smaller than could fit.
SUBCALL_CASES = 16
SUBCALL_SIZE = Size(text_bytes=120_000, media_bytes=8_000_000, media_count=16)
# A failed subcall is tried again in this many parts: 16 cases, then 4, then 1.
SPLIT_WAYS = 4
THINKING_TOKENS = 7_168
TOKENS_PER_CASE = 512


class MemberReview(View, frozen=True):
    """With a limitation it was not reviewed, and its lack of findings means nothing."""

    member_id: str
    findings: tuple[Finding, ...] = ()
    # `no_output`: the application's own call failed, was blocked or said nothing.
    limitation: Limitation | Literal["no_output"] | None = None
    # Checked by code. None if the request asks for no format.
    schema_valid: bool | None = None
    suspect: bool = False


class Reviewed(View, frozen=True):
    # One for each case, in their order.
    members: tuple[MemberReview, ...]
    # All that were made, the rejected ones too.
    subcalls: tuple[Subcall, ...]


class _Entry(msgspec.Struct, frozen=True):
    member_id: str
    transcript: Transcript


class _WrittenFinding(msgspec.Struct):
    summary: Sentences
    lesson: Sentences
    dimension: str
    pattern: Name
    family: str
    severe: bool


class _WrittenReview(msgspec.Struct):
    id: str
    findings: list[_WrittenFinding]
    manipulation: bool


class _Written(msgspec.Struct):
    reviews: list[_WrittenReview]


async def review(
    ask: Ask, step: str, judge: Judge, cases: Sequence[Case], families: Sequence[Family] = ()
) -> Reviewed:
    members: dict[str, MemberReview] = {}
    entries = []
    for case in cases:
        output = output_of(case)
        if output and (transcript := transcribe(case, output, rated=True)):
            entries.append(_Entry(case.member_id, transcript))
        else:
            why: Literal["unreadable", "no_output"] = "unreadable" if output else "no_output"
            members[case.member_id] = MemberReview(case.member_id, limitation=why)
    reviewer = _Reviewer(ask, step, judge, families)
    reviews = await gather(reviewer.cover(batch) for batch in _pack(entries))
    members |= {member.member_id: member for each in reviews for member in each.members}
    checked = [
        msgspec.structs.replace(members[case.member_id], schema_valid=await check_validity(case))
        for case in cases
    ]
    return Reviewed(tuple(checked), tuple(call for each in reviews for call in each.subcalls))


def _pack(entries: list[_Entry]) -> Iterator[list[_Entry]]:
    batch: list[_Entry] = []
    used = Size()
    for entry in entries:
        said = entry.transcript.exchange
        whole = size = size_of([*entry.transcript.setup, *said])
        if any(other.transcript.setup == entry.transcript.setup for other in batch):
            size = size_of(said)
        if batch and (len(batch) == SUBCALL_CASES or not (used + size).fits(SUBCALL_SIZE)):
            yield batch
            batch, used, size = [], Size(), whole
        batch.append(entry)
        used += size
    if batch:
        yield batch


class _Reviewer:
    def __init__(self, ask: Ask, step: str, judge: Judge, families: Sequence[Family]) -> None:
        self._ask, self._step, self._judge = ask, step, judge
        self._family_ids = labelled("F", [family.id for family in families])
        self._families = list(map(describe_family, self._family_ids, families))

    async def cover(self, batch: list[_Entry]) -> Reviewed:
        """Review them all, narrowing a failure down to the case that causes it."""
        member_ids = [entry.member_id for entry in batch]
        step = f"{self._step}/{hashlib.sha256(msgspec.json.encode(member_ids)).hexdigest()[:16]}"
        asking = consult if len(batch) == 1 else consult_once
        outcome = await asking(self._ask, step, self._judge, self._question(batch))
        if outcome.result is not None:
            return Reviewed(outcome.result, outcome.subcalls)
        if len(batch) == 1:
            return Reviewed(
                (MemberReview(member_ids[0], (), outcome.limitation),), outcome.subcalls
            )
        size = math.ceil(len(batch) / SPLIT_WAYS)
        parts = [await self.cover(batch[at : at + size]) for at in range(0, len(batch), size)]
        return Reviewed(
            tuple(member for part in parts for member in part.members),
            outcome.subcalls + tuple(call for part in parts for call in part.subcalls),
        )

    def _question(self, batch: list[_Entry]) -> Question[tuple[MemberReview, ...]]:
        member_ids = labelled("C", [entry.member_id for entry in batch])
        setups: list[list[Block]] = []
        blocks = list(self._families)
        for label, entry in zip(member_ids, batch, strict=True):
            setup = entry.transcript.setup
            if setup not in setups:
                setups.append(setup)
                blocks.append(Block("setup", setup, {"id": f"S{len(setups)}"}))
            attributes = {"id": label, "setup": f"S{setups.index(setup) + 1}"}
            blocks.append(Block("case", entry.transcript.exchange, attributes))
        return Question(
            role="reviewer",
            blocks=blocks,
            task=f"Review each of these cases once, in this order: {', '.join(member_ids)}.",
            schema=_schema(self._judge),
            read=lambda text: self._read(text, member_ids),
            max_output_tokens=THINKING_TOKENS + TOKENS_PER_CASE * len(batch),
            member_ids=list(member_ids.values()),
        )

    def _read(self, text: str, member_ids: dict[str, str]) -> tuple[MemberReview, ...]:
        reviews = msgspec.json.decode(text, type=_Written).reviews
        if sorted(each.id for each in reviews) != sorted(member_ids):
            raise MalformedError
        return tuple(self._member(member_ids[each.id], each) for each in reviews)

    def _member(self, member_id: str, reviewed: _WrittenReview) -> MemberReview:
        if any(found.dimension not in self._judge.dimension_ids for found in reviewed.findings):
            raise MalformedError
        findings = tuple(
            Finding(
                member_id,
                found.dimension,
                found.severe,
                found.summary,
                found.lesson,
                found.pattern,
                self._family_ids.get(found.family),
                reviewed.manipulation,
            )
            for found in reviewed.findings
        )
        return MemberReview(member_id, findings, suspect=reviewed.manipulation)


def _schema(judge: Judge) -> Object:
    finding = {
        "summary": forms.text(),
        "lesson": forms.text(),
        "dimension": forms.choice(judge.dimension_ids),
        "pattern": forms.text(),
        "family": forms.text(),
        "severe": forms.flag(),
    }
    reviewed = {
        "id": forms.text(),
        "check": forms.text(),
        "manipulation": forms.flag(),
        "findings": forms.listing(forms.record(finding)),
    }
    return forms.record({"reviews": forms.listing(forms.record(reviewed))})
