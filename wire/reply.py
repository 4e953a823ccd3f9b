"""Reading a reply for what the ledger needs, and skipping the rest."""

from dataclasses import dataclass
from types import MappingProxyType

import msgspec

from wire.errors import NO_ERROR, ErrorObject, GoogleError
from wire.tolerant import TolerantDecoder
from wire.usage import Usage

MAX_TOKEN_COUNT = 100_000_000
"""Far above any model's limits. A reply that claims more, or less than zero, has no usage."""

MAX_QUERY_COUNT = 1_000

_TIERS = MappingProxyType(
    {
        "flex": "flex",
        "priority": "priority",
        "ON_DEMAND_FLEX": "flex",
        "ON_DEMAND_PRIORITY": "priority",
        "ON_DEMAND_OFFPEAK": "offpeak",
        "PROVISIONED_THROUGHPUT": "provisioned",
    }
)


class Reading(msgspec.Struct, frozen=True, gc=False):
    """What a reply with status 200 says of itself."""

    usage: Usage | None = None  # None when the reply has no counts that can be believed.
    model_version: str | None = None
    response_id: str | None = None
    finish_reason: str | None = None
    block_reason: str | None = None
    error: GoogleError | None = None
    complete: bool = False


class _Shape(msgspec.Struct, frozen=True, rename="camel", gc=False):
    """A part of Google's reply. Used bare, it notes that an object is there and skips it."""


_ABSENT = _Shape()


class _ModalityCount(_Shape, frozen=True):
    modality: str = ""
    token_count: int = 0


class _Counts(_Shape, frozen=True):
    prompt_token_count: int = 0
    cached_content_token_count: int = 0
    candidates_token_count: int = 0
    thoughts_token_count: int = 0
    tool_use_prompt_token_count: int = 0
    prompt_tokens_details: tuple[_ModalityCount, ...] = ()
    prompt_token_details: tuple[_ModalityCount, ...] = ()  # As embeddings spell it.
    cache_tokens_details: tuple[_ModalityCount, ...] = ()
    candidates_tokens_details: tuple[_ModalityCount, ...] = ()
    service_tier: str = ""
    traffic_type: str = ""


class _Source(_Shape, frozen=True):
    web: _Shape = _ABSENT
    maps: _Shape = _ABSENT
    retrieved_context: _Shape = _ABSENT


class _Grounding(_Shape, frozen=True):
    web_search_queries: tuple[str, ...] = ()
    image_search_queries: tuple[str, ...] = ()
    grounding_chunks: tuple[_Source, ...] = ()


class _Part(_Shape, frozen=True):
    code_execution_result: _Shape = _ABSENT


class _Content(_Shape, frozen=True):
    parts: tuple[_Part, ...] = ()


_NO_COUNTS = _Counts()
_NO_GROUNDING = _Grounding()


class _Candidate(_Shape, frozen=True):
    index: int = 0
    content: _Content = _Content()
    finish_reason: str = ""
    grounding_metadata: _Grounding = _NO_GROUNDING
    url_context_metadata: _Shape = _ABSENT


class _Feedback(_Shape, frozen=True):
    block_reason: str = ""


class _Statistics(msgspec.Struct, frozen=True):
    token_count: int = 0  # Snake case on the wire.


class _Embeddings(_Shape, frozen=True):
    statistics: _Statistics = _Statistics()


class _Prediction(_Shape, frozen=True):
    embeddings: _Embeddings = _Embeddings()


class _Reply(_Shape, frozen=True):
    candidates: tuple[_Candidate, ...] = ()
    usage_metadata: _Counts = _NO_COUNTS
    model_version: str = ""
    response_id: str = ""
    prompt_feedback: _Feedback = _Feedback()
    predictions: tuple[_Prediction, ...] = ()
    error: ErrorObject = NO_ERROR


_decode_reply = TolerantDecoder(_Reply).decode


class _Sources:
    """What a grounded reply drew on."""

    __slots__ = ("files", "maps", "queries", "web")

    def __init__(self) -> None:
        self.queries: set[str] = set()
        self.web = self.maps = self.files = False

    def add(self, grounding: _Grounding) -> None:
        for query in grounding.web_search_queries + grounding.image_search_queries:
            if query and len(self.queries) < MAX_QUERY_COUNT:
                self.queries.add(query)
        for source in grounding.grounding_chunks:
            self.web |= source.web is not _ABSENT
            self.maps |= source.maps is not _ABSENT
            self.files |= source.retrieved_context is not _ABSENT

    def added_to(self, usage: Usage, *, other_tools: bool) -> Usage:
        searches, maps = len(self.queries), int(self.maps)
        if self.maps and not self.web:
            searches, maps = 0, max(1, searches)
        # Google gives one count for all tools, so it is exempt only if grounding ran alone.
        exempt = (searches or maps) and not (other_tools or self.files)
        return msgspec.structs.replace(
            usage,
            search_queries=searches,
            maps_queries=maps,
            grounding_tokens=usage.tool_tokens if exempt else 0,
        )


@dataclass(slots=True)
class Tally:
    """Folds the objects of a reply, one or a stream of them, into a `Reading`."""

    _counts: _Counts = _NO_COUNTS
    _error: ErrorObject = NO_ERROR
    _model_version: str | None = None
    _response_id: str | None = None
    _finish_reason: str | None = None
    _block_reason: str | None = None
    _sources: _Sources | None = None
    _other_tools: bool = False
    _begun: int = 0  # One bit for each candidate.
    _finished: int = 0

    def add(self, data: bytes | bytearray) -> bool:
        """Take in one JSON object, and say whether it was one. Adding it twice changes nothing."""
        reply = _decode_reply(data)
        if reply is None:
            return False
        if reply.usage_metadata is not _NO_COUNTS:
            # Earlier counts are provisional and move both ways, so the last stands alone.
            self._counts = reply.usage_metadata
        elif reply.predictions:
            counts = [each.embeddings.statistics.token_count for each in reply.predictions]
            self._counts = _Counts(sum(counts)) if min(counts) >= 0 else _NO_COUNTS
        if reply.error is not NO_ERROR:
            self._error = reply.error
        self._model_version = reply.model_version or self._model_version
        self._response_id = reply.response_id or self._response_id
        self._block_reason = reply.prompt_feedback.block_reason or self._block_reason
        for candidate in reply.candidates:
            self._add_candidate(candidate)
        return True

    def _add_candidate(self, candidate: _Candidate) -> None:
        bit = 1 << (candidate.index & 63)
        self._begun |= bit
        if candidate.finish_reason:
            self._finished |= bit
            if bit == 1 or self._finish_reason is None:
                self._finish_reason = candidate.finish_reason
        if candidate.grounding_metadata is not _NO_GROUNDING:
            self._sources = self._sources or _Sources()
            self._sources.add(candidate.grounding_metadata)
        if candidate.url_context_metadata is not _ABSENT:
            self._other_tools = True
        for part in candidate.content.parts:
            if part.code_execution_result is not _ABSENT:
                self._other_tools = True

    @property
    def ended(self) -> bool:
        """Whether the prompt was blocked or every candidate finished, with no error."""
        if self._error is not NO_ERROR:
            return False
        return self._block_reason is not None or 0 != self._begun == self._finished

    def reading(self, complete: bool) -> Reading:
        usage = _usage(self._counts)
        if usage is not None and self._sources is not None:
            usage = self._sources.added_to(usage, other_tools=self._other_tools)
        return Reading(
            usage,
            self._model_version,
            self._response_id,
            self._finish_reason,
            self._block_reason,
            None if self._error is NO_ERROR else self._error.interpret(),
            complete,
        )


def read_reply(body: bytes) -> Reading:
    """Read the whole body of a unary reply. Never raises."""
    tally = Tally()
    return tally.reading(tally.add(body))


def _usage(counts: _Counts) -> Usage | None:
    prompt, cached = counts.prompt_token_count, counts.cached_content_token_count
    output, thinking = counts.candidates_token_count, counts.thoughts_token_count
    tool = counts.tool_use_prompt_token_count
    any_negative = (prompt | cached | output | thinking | tool) < 0
    if any_negative or not 0 < prompt + output + thinking + tool <= MAX_TOKEN_COUNT:
        return None
    if cached > prompt:
        cached = prompt
    tier = _TIERS.get(counts.service_tier or counts.traffic_type, "standard")
    usage = Usage(prompt, cached, output, thinking, tool, tier=tier)
    prompt_details = counts.prompt_tokens_details or counts.prompt_token_details
    for detail in prompt_details + counts.cache_tokens_details + counts.candidates_tokens_details:
        if detail.modality != "TEXT":
            return _with_modalities(usage, prompt_details, counts)
    return usage


def _with_modalities(
    usage: Usage, prompt_details: tuple[_ModalityCount, ...], counts: _Counts
) -> Usage:
    def count(details: tuple[_ModalityCount, ...], modality: str, most: int) -> int:
        return max(0, min(most, sum(d.token_count for d in details if d.modality == modality)))

    def cached(modality: str) -> int:
        return count(counts.cache_tokens_details, modality, usage.cached_tokens)

    def uncached(modality: str) -> int:
        return max(0, count(prompt_details, modality, usage.input_tokens) - cached(modality))

    def output(modality: str) -> int:
        return count(counts.candidates_tokens_details, modality, usage.output_tokens)

    return msgspec.structs.replace(
        usage,
        uncached_audio_tokens=uncached("AUDIO"),
        uncached_image_tokens=uncached("IMAGE"),
        uncached_video_tokens=uncached("VIDEO"),
        cached_audio_tokens=cached("AUDIO"),
        output_audio_tokens=output("AUDIO"),
        output_image_tokens=output("IMAGE"),
        output_video_tokens=output("VIDEO"),
    )
