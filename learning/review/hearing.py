"""Putting stored evidence before a screen."""

import asyncio
from collections.abc import Iterable, Iterator, Sequence

from learning.calls.work import Workshop
from learning.judges.cases import Case, output_of
from learning.judges.fences import Block, Media
from learning.judges.stored import open_cases
from learning.judges.transcripts import transcribe
from learning.review.screening import RequestText, Screen


async def hear_evidence(
    workshop: Workshop,
    organization_id: str,
    conversations: dict[str, str],
    rule_texts: Iterable[str],
) -> Screen:
    """`conversations` has each member's. A rule cannot be cleared of quoting one that is gone."""
    screen = Screen(rule_texts)
    member_ids: Sequence[str] = list(conversations)
    while member_ids:
        batch = await workshop.database.read(open_cases, workshop, organization_id, member_ids)
        for case in batch.require_whole():
            await asyncio.to_thread(_add_case, screen, case, conversations[case.member_id])
        member_ids = batch.rest
    return screen


def _add_case(screen: Screen, case: Case, conversation: str) -> None:
    """The screen gets all the text that the reviewer read."""
    output = output_of(case)
    if output and (transcript := transcribe(case, output, rated=True)):
        # Earlier model turns come from the client, so they are as much a user's text as any.
        asked = [block for block in transcript.exchange if block.tag != "answer"]
        answered = [block for block in transcript.exchange if block.tag == "answer"]
        texts = ("\n".join(_texts(blocks)) for blocks in (transcript.setup, asked, answered))
        screen.add(RequestText(case.member_id, conversation, *texts))


def _texts(pieces: Sequence[Block | Media | str]) -> Iterator[str]:
    for piece in pieces:
        if isinstance(piece, Block):
            yield from _texts(piece.inside)
        elif isinstance(piece, str):
            # In a tool's JSON, an escaped line break would join two words.
            yield piece.replace("\\n", "\n")
