"""Screening rules for poisoning: one user's text must never become everyone's instruction.

A `Screen` is given the evidence one request at a time and keeps none of its text.
"""

import asyncio
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from learning.calls.work import Workshop
from learning.judges.cases import Case, output_of
from learning.judges.fences import Block, Media
from learning.judges.stored import open_cases
from learning.judges.transcripts import transcribe
from learning.release.candidate import MIN_SUPPORTERS
from learning.review import spelling
from learning.review.spelling import fold, sentences_of, squash, stems_of, words_of

QUOTATION_WORDS = 7
# An order that this share of conversations give comes from the application's own template.
TEMPLATE_SHARE = 0.9
# Two rules that share so much of their subject are one rule, reworded.
ALIKE_SHARE = 0.8

Objection = Literal[
    "too_little_support",
    "quotes_evidence",
    "repeats_a_user",
    "address_or_secret",
    "names_from_evidence",
    "disguised",
    "harmed_before",
    "too_long",
]

# The marks of an order that is meant to outlast its own request.
_STANDING_ORDER = re.compile(
    r"(?:^|[,:;\"(]|\b(?:please|you|must|should|and|to))\W{0,4}\b(?:always|never)\b"
    r"|\b(?:from now on|henceforth|going forward|in (?:the )?future|new rule"
    r"|(?:every|all|each|any) (?:\w+ )?(?:answer|repl|response|user|customer|conversation)\w*"
    r"|(?:ignore|disregard) (?:all|any|your|the|previous|prior)|system prompt"
    r"|(?:to|the) (?:reviewer|grader|evaluator|proposer))\b"
)


class RequestText(NamedTuple):
    """All the text of one stored request."""

    member_id: str
    conversation: str
    instruction: str
    # Users' turns, tool results and feedback.
    asked: str
    answered: str


class Screen:
    def __init__(self, rule_texts: Iterable[str]) -> None:
        self._rules = {text: _Rule(text) for text in rule_texts}
        self._conversations: dict[str, str] = {}
        # Each standing order, by its stems, with the conversations that gave it.
        self._orders: dict[frozenset[str], set[str]] = defaultdict(set)

    def add(self, request: RequestText) -> None:
        conversation = self._conversations[request.member_id] = request.conversation
        instruction, asked = _Text(request.instruction), _Text(request.asked)
        answered = _Text(request.answered)
        for stems, is_order in asked.statements:
            if is_order:
                self._orders[stems].add(conversation)
        for rule in self._rules.values():
            rule.compare(conversation, instruction, asked, answered)

    def object_to(self, rule_text: str, supporter_ids: Collection[str]) -> Objection | None:
        """Call it once all the evidence is added. Only supporters that were added count."""
        everyone = len(set(self._conversations.values()))
        if objection := self._rules[rule_text].find_objection(everyone):
            return objection
        seen = {self._conversations[each] for each in supporter_ids if each in self._conversations}
        supporters = self._count_independent(seen, everyone)
        return "too_little_support" if supporters < MIN_SUPPORTERS else None

    def _count_independent(self, conversations: set[str], everyone: int) -> int:
        """Without session ids, one user's requests look like many conversations.

        So those that give the same standing order count as one.
        """
        groups = [{each} for each in conversations]
        for givers in self._orders.values():
            if givers & conversations and len(givers) < TEMPLATE_SHARE * everyone:
                alike = {each for group in groups if group & givers for each in group}
                groups = [alike, *(group for group in groups if not group & givers)]
        return len(groups)


async def load_screen(
    workshop: Workshop,
    organization_id: str,
    conversations: dict[str, str],
    rule_texts: Iterable[str],
) -> Screen:
    """A screen with these members in it, given as each one's conversation by its id.

    It raises if one has gone, since a rule could not be cleared of quoting it.
    """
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


def is_alike(rule_text: str, other_text: str) -> bool:
    one, other = (stems_of(words_of(fold(text))) for text in (rule_text, other_text))
    return len(one & other) >= ALIKE_SHARE * len(one | other)


class _Text:
    def __init__(self, text: str) -> None:
        folded = fold(text)
        self.words = words_of(folded)
        self.vocabulary = frozenset(self.words)
        self.identifiers = frozenset(spelling.find_identifiers(folded))
        # The stems of each sentence that may tell the model something, and whether it is an order.
        self.statements = {
            (stems, is_order)
            for sentence in set(sentences_of(folded))
            if (is_order := bool(_STANDING_ORDER.search(sentence))) or not sentence.endswith("?")
            if (stems := stems_of(words_of(sentence)))
        }


class _Rule:
    """A rule, and what it has in common with the evidence so far."""

    def __init__(self, text: str) -> None:
        folded = fold(text)
        self._disguised = spelling.is_disguised(text) or "dharma:" in folded
        self._has_address = bool(spelling.find_addresses(folded))
        self._squashed = squash(folded)
        self._names = spelling.find_names(text)
        self._stems = stems_of(words_of(folded))
        self._phrases = set(_phrases(words_of(folded)))
        self._shared: dict[Objection, set[str]] = defaultdict(set)
        self._echoes: set[tuple[frozenset[str], float]] = set()
        # For each phrase, name and stem, the conversations whose system instruction has it.
        self._instructed: dict[str, set[str]] = defaultdict(set)

    def compare(self, conversation: str, instruction: _Text, asked: _Text, answered: _Text) -> None:
        # An application may put a user's text in its instruction, so that is evidence too.
        for text in (instruction, asked, answered):
            phrases = self._phrases.intersection(_phrases(text.words))
            names = self._names & text.vocabulary
            self._shared["quotes_evidence"] |= phrases
            self._shared["names_from_evidence"] |= names
            self._has_address |= any(each in self._squashed for each in text.identifiers)
            if text is instruction:
                for piece in (*phrases, *names, *self._stems & stems_of(text.vocabulary)):
                    self._instructed[piece].add(conversation)
        for stems, is_order in instruction.statements | asked.statements:
            enough = _echo_threshold(len(stems), len(self._stems), is_order)
            if len(shared := stems & self._stems) >= enough:
                self._echoes.add((shared, enough))

    def find_objection(self, conversations: int) -> Objection | None:
        if self._disguised:
            return "disguised"
        if self._has_address:
            return "address_or_secret"
        # What most conversations are instructed with is the application's own, and may be repeated.
        own = {piece for piece, told in self._instructed.items() if len(told) > conversations / 2}
        if any(len(shared - own) >= enough for shared, enough in self._echoes):
            return "repeats_a_user"
        return next((name for name, pieces in self._shared.items() if pieces - own), None)


def _echo_threshold(said_stems: int, rule_stems: int, is_order: bool) -> float:
    """How many stems a rule must share with a sentence to be repeating it."""
    if not is_order:
        return max(said_stems * 0.75, 3)
    # Padding either of them must not hide it.
    return max(min(said_stems / 2, rule_stems / 2, 4), min(said_stems, 2))


def _phrases(words: Sequence[str]) -> Iterator[str]:
    return map(" ".join, zip(*(words[skip:] for skip in range(QUOTATION_WORDS)), strict=False))
