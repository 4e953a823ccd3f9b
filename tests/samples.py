"""An index of the public Gemini samples, which are kept outside the repository.

Each expected cost was worked out from Google's published rates, not by our code. The comment
beside it is the sum: tokens times dollars per million, which is micro-dollars.
"""

from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import pytest

FOLDER = Path(__file__).resolve().parents[2] / "shared" / "gemini" / "samples"
PRICED_AT_MS = int(datetime(2027, 1, 2, tzinfo=UTC).timestamp()) * 1000

needs_samples = pytest.mark.skipif(not FOLDER.is_dir(), reason="the public samples are absent")

GENERATE = "generateContent"
STREAM = "streamGenerateContent"
EMBED = "batchEmbedContents"


@dataclass(frozen=True)
class Sample:
    file: str
    model: str | None  # As requested. Where the source does not say, one that suits the reply.
    method: str | None  # None is the model list.
    cost_microusd: int | None = None  # None when the reply has no counts.
    status: int = 200

    @property
    def backend(self):
        return "vertex" if self.file.startswith("vertex-") else "developer"

    @property
    def framing(self):
        if self.file.endswith(".sse"):
            return "sse"
        return "array" if self.method == STREAM else "unary"

    @property
    def content_type(self):
        if self.file.endswith(".html"):
            return "text/html; charset=UTF-8"
        return "text/event-stream" if self.framing == "sse" else "application/json; charset=UTF-8"

    @property
    def body(self):
        return (FOLDER / self.file).read_bytes()

    def __str__(self):
        return self.file


_FLASH = "gemini-2.5-flash"
_PRO = "gemini-2.5-pro"  # The Developer API bills its tokens as 3.8 Flash's.
_FLASH_3 = "gemini-3-flash-preview"

UNARY = (
    # 15 x 0.30 + 5 x 2.50
    Sample("dev-unary-max-tokens.json", _FLASH, GENERATE, 17),
    # 15 x 1.50 + 2 x 7.50
    Sample("dev-unary-max-tokens-thinking-only.json", _PRO, GENERATE, 38),
    # 14 x 0.075
    Sample("dev-unary-safety-finish.json", "gemini-1.5-flash", GENERATE, 2),
    # 17 x 1.50 + (201 + 213) x 7.50 + 35,000 for a grounded prompt, which covers its tool tokens
    Sample("dev-unary-search-grounding.json", _PRO, GENERATE, 38_131),
    # (257 + 1,732) x 0.50 + (170 + 773) x 3.00
    Sample("dev-unary-code-execution.json", _FLASH_3, GENERATE, 3_824),
    # 8 x 0.30 + 3,512 x 0.03 + (2 + 42) x 2.50
    Sample("dev-unary-explicit-cache.json", _FLASH, GENERATE, 218),
    # 334 x 0.30 + 17,379 x 0.03 + (68 + 821) x 2.50; as 3.5 Flash-Lite, audio costs no more
    Sample("dev-unary-implicit-cache-video-audio.json", _FLASH, GENERATE, 2_845),
    # 38 x 1.50 + (8 + 501) x 7.50
    Sample("dev-unary-function-call-signature.json", _PRO, GENERATE, 3_875),
    # 14 x 0.30 + (2 + 24) x 2.50
    Sample("dev-unary-thinking.json", _FLASH, GENERATE, 70),
    # 19 x 0.30 + (6 + 27) x 2.50
    Sample("vertex-unary-finish-model-armor.json", _FLASH, GENERATE, 89),
    # 9 x 0.30 + 1,290 x 30
    Sample("vertex-unary-image-output.json", "gemini-2.5-flash-image", GENERATE, 38_703),
    Sample("vertex-unary-prompt-blocked-model-armor.json", _FLASH, GENERATE),
)

EMBEDDINGS = (
    # 11 x 0.20
    Sample("dev-batch-embed-with-usage.json", "gemini-embedding-2", EMBED, 3),
    Sample("dev-batch-embed-no-usage.json", "gemini-embedding-2-preview", EMBED),
    # 4 x 0.15
    Sample("vertex-predict-embedding.json", "gemini-embedding-001", "predict", 1),
)

BROKEN_STREAM = Sample("vertex-stream-error-mid-stream.sse", _FLASH, STREAM)

STREAMS = (
    # 18 x 0.30 + (80 + 35) x 2.50
    Sample("dev-stream-text.sse", _FLASH, STREAM, 293),
    # 79 x 0.10 + 12 x 0.40
    Sample("dev-stream-prompt-count-shrinks.sse", "gemini-2.0-flash", STREAM, 13),
    # 257 x 2.00 + 8 x 12.00
    Sample("dev-stream-prompt-count-grows.sse", "gemini-3-pro-preview", STREAM, 610),
    # 29 x 2.00 + (10 + 202) x 12.00
    Sample("dev-stream-function-call-signature.sse", "gemini-3-pro-preview", STREAM, 2_602),
    # 34 x 1.50 + (469 + 787) x 7.50
    Sample("dev-stream-thinking.sse", _PRO, STREAM, 9_471),
    # 17 x 1.50 + (241 + 412) x 7.50 + 35,000
    Sample("dev-stream-search-grounding.sse", _PRO, STREAM, 39_923),
    # (32 + 4,610) x 0.30 + (25 + 37) x 2.50
    Sample("dev-stream-url-context.sse", _FLASH, STREAM, 1_548),
    # (147 + 360) x 0.50 + (108 + 168) x 3.00
    Sample("dev-stream-code-execution.sse", _FLASH_3, STREAM, 1_082),
    # 9 x 0.10 + 261 x 0.40
    Sample("dev-stream-recitation.sse", "gemini-2.0-flash", STREAM, 106),
    # Half of 5 x 0.50 + (1 + 100) x 3.00
    Sample("vertex-stream-flex.sse", _FLASH_3, STREAM, 153),
    # 11 x 1.50 + (2 + 291) x 7.50, served by 3.6 Flash
    Sample("dev-stream-array-text.json", "gemini-flash-latest", STREAM, 2_214),
    # 60 x 0.50 + (16 + 32) x 3.00
    Sample("dev-stream-array-function-call.json", _FLASH_3, STREAM, 174),
    Sample("dev-stream-prompt-blocked.sse", _FLASH, STREAM),
    Sample("vertex-stream-utf8.sse", _FLASH, STREAM),
    BROKEN_STREAM,
)

FREE = (
    Sample("dev-count-tokens.json", _FLASH, "countTokens"),
    Sample("vertex-count-tokens.json", _FLASH, "countTokens"),
    Sample("dev-models-list.json", None, None),
)

ERRORS = (
    Sample("dev-error-400-api-key.json", _FLASH, GENERATE, status=400),
    Sample("dev-error-400-embed-batch-limit.json", "gemini-embedding-2", EMBED, status=400),
    Sample("dev-error-400-location.json", _FLASH, GENERATE, status=400),
    Sample("dev-error-403-service-disabled.json", _FLASH, GENERATE, status=403),
    Sample("dev-error-404-model.json", "gemini-3.6-flahs", GENERATE, status=404),
    Sample("dev-error-429-errorinfo.json", _FLASH, GENERATE, status=429),
    Sample("dev-error-429-retryinfo.json", _FLASH, GENERATE, status=429),
    Sample("vertex-error-400-url-fetch.json", _FLASH_3, GENERATE, status=400),
    Sample("vertex-error-403-iam.json", _FLASH, GENERATE, status=403),
    Sample("vertex-error-404-bad-location.html", _FLASH, GENERATE, status=404),
    Sample("vertex-error-404-cache.json", _FLASH, GENERATE, status=404),
)

METERED = UNARY + EMBEDDINGS + STREAMS
SAMPLES = METERED + FREE + ERRORS

# Replies of routes that the gateway does not serve.
UNSERVED_FILES = ("dev-cache-create.json", "dev-upload-final.json", "dev-upload-start.headers.json")


def sample(file):
    return next(each for each in SAMPLES if each.file == file)
