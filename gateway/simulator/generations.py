"""A model's output as the documents that Google sends: one whole, or a stream of events."""

import msgspec

from gateway.simulator.behaviour import Output
from gateway.simulator.exchange import Reply
from gateway.simulator.messages import Tokens
from gateway.simulator.prompts import Prompt, token_details
from gateway.simulator.protojson import Message

# Google's early counts can be too high or too low. Too high defeats a meter that takes maxima,
# as well as one that adds events up or trusts the first.
PROVISIONAL_EXTRA_TOKENS = 7


class Generation(msgspec.Struct):
    prompt: Prompt
    output: Output
    model_version: str
    response_id: str
    tier: dict[str, str]

    @property
    def tokens(self) -> Tokens:
        prompt, output = self.prompt, self.output
        total = sum(prompt.tokens.values())
        return Tokens(total, prompt.cached_tokens, output.tokens, output.thought_tokens)

    def charge(self, reply: Reply) -> Reply:
        """Mark the reply that carries this generation with its tokens, for the tally."""
        reply.model, reply.tokens = self.model_version, self.tokens
        return reply

    def whole(self) -> Message:
        return self._last(self.output.part)

    def events(self, count: int) -> list[object]:
        """Text is split over `count` events, if it has that many characters."""
        text = (self.output.part or {}).get("text")
        if not text:
            return [self.whole()]
        count = min(count, len(text))
        cuts = [len(text) * i // count for i in range(count + 1)]
        tokens = self.tokens
        events: list[object] = []
        for i in range(1, count):
            so_far = tokens.candidates * i // count
            usage = self._usage(Tokens(tokens.prompt + PROVISIONAL_EXTRA_TOKENS, 0, so_far))
            events.append(self._document({"text": text[cuts[i - 1] : cuts[i]]}, usage))
        return [*events, self._last({"text": text[cuts[-2] :]})]

    def _last(self, part: Message | None) -> Message:
        usage = self._usage(self.tokens)
        usage["promptTokensDetails"] = token_details(self.prompt.tokens)
        if cached_tokens := self.prompt.cached_tokens:
            usage["cachedContentTokenCount"] = cached_tokens
            usage["cacheTokensDetails"] = token_details({"TEXT": cached_tokens})
        return self._document(part, usage, finishReason=self.output.finish_reason)

    def _usage(self, tokens: Tokens) -> Message:
        counts = (
            ("promptTokenCount", tokens.prompt),
            ("candidatesTokenCount", tokens.candidates),
            ("thoughtsTokenCount", tokens.thoughts),
            ("totalTokenCount", tokens.total),
        )
        return {name: count for name, count in counts if count} | self.tier

    def _document(self, part: Message | None, usage: Message, **ending: str) -> Message:
        content = {"parts": [part], "role": "model"} if part else {"role": "model"}
        return {
            "candidates": [{"content": content, **ending, "index": 0}],
            "usageMetadata": usage,
            "modelVersion": self.model_version,
            "responseId": self.response_id,
        }
