"""Google's error shape: reading theirs, and writing ours."""

import re
from collections.abc import Mapping
from types import MappingProxyType

import msgspec

from wire.tolerant import TolerantDecoder

ERROR_DOMAIN = "dharma-gateway"

_DETAIL_TYPE = "type.googleapis.com/google.rpc."
_STATUS_BY_CODE = MappingProxyType(
    {
        400: "INVALID_ARGUMENT",
        401: "UNAUTHENTICATED",
        402: "FAILED_PRECONDITION",
        403: "PERMISSION_DENIED",
        404: "NOT_FOUND",
        405: "UNIMPLEMENTED",
        408: "DEADLINE_EXCEEDED",
        409: "ABORTED",
        412: "FAILED_PRECONDITION",
        429: "RESOURCE_EXHAUSTED",
        499: "CANCELLED",
        500: "INTERNAL",
        501: "UNIMPLEMENTED",
        502: "UNAVAILABLE",
        503: "UNAVAILABLE",
        504: "DEADLINE_EXCEEDED",
    }
)
_DURATION = re.compile(r"([0-9]{1,12}(?:\.[0-9]{1,9})?)s")
_NO_ALLOWANCE = re.compile(r"\blimit: 0(?!\.?[0-9])")
_INSTRUCTION_REFUSED = re.compile(
    r"developer instruction is not enabled"
    r'|unknown name "system_?instruction"'
    r"|system[ _]?instructions? (?:is |are )?not (?:supported|enabled)"
    r"|not support (?:the )?system[ _]?instruction",
    re.IGNORECASE,
)


class GoogleError(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True):
    """An error from Google. Its message can repeat our key: redact it before keeping it."""

    code: int  # 0 when the body gives no HTTP error status.
    status: str = ""
    message: str = ""
    reason: str | None = None
    retry_delay_seconds: float | None = None
    daily_quota: bool = False
    no_allowance: bool = False  # The quota is zero, so no wait will help.


class _Violation(msgspec.Struct, frozen=True, rename="camel"):
    quota_id: str = ""


class _Metadata(msgspec.Struct, frozen=True):
    quota_limit: str = ""


class _Detail(msgspec.Struct, frozen=True, rename="camel"):
    """ErrorInfo, RetryInfo and QuotaFailure in one: their field names do not collide."""

    reason: str = ""
    metadata: _Metadata = _Metadata()
    retry_delay: str = ""
    violations: tuple[_Violation, ...] = ()


class ErrorObject(msgspec.Struct, frozen=True):
    """The value of an `error` key, as it is on the wire."""

    code: int = 0
    status: str = ""
    message: str = ""
    details: tuple[_Detail, ...] = ()

    def interpret(self) -> GoogleError:
        details = self.details
        delays = (_DURATION.fullmatch(detail.retry_delay) for detail in details)
        quotas = [violation.quota_id for detail in details for violation in detail.violations]
        quotas += [detail.metadata.quota_limit for detail in details]
        return GoogleError(
            code=self.code if 400 <= self.code <= 599 else 0,
            status=self.status,
            message=self.message,
            reason=next((detail.reason for detail in details if detail.reason), None),
            retry_delay_seconds=next((float(delay[1]) for delay in delays if delay), None),
            daily_quota=any("PerDay" in quota for quota in quotas),
            no_allowance=_NO_ALLOWANCE.search(self.message) is not None,
        )


NO_ERROR = ErrorObject()
"""The default of an `error` field, told from an empty error by identity."""


class _Envelope(msgspec.Struct):
    error: ErrorObject = NO_ERROR


_ENVELOPE = TolerantDecoder(_Envelope)


def read_error(body: bytes) -> GoogleError | None:
    """Read an error reply, bare or wrapped in a list. Anything else, such as HTML, is None."""
    envelope = _ENVELOPE.decode(body)
    if envelope is None or envelope.error is NO_ERROR:
        return None
    return envelope.error.interpret()


def error_body(
    code: int,
    message: str,
    *,
    reason: str | None = None,
    status: str | None = None,
    metadata: Mapping[str, str] | None = None,
    retry_delay_seconds: float | None = None,
) -> bytes:
    """Write an error of our own, on one line, in the shape that Google's SDKs raise from."""
    status = status or _STATUS_BY_CODE.get(code, "INVALID_ARGUMENT" if code < 500 else "UNKNOWN")
    details: list[dict[str, object]] = []
    if reason or metadata:
        info: dict[str, object] = {
            "@type": _DETAIL_TYPE + "ErrorInfo",
            "reason": reason or status,
            "domain": ERROR_DOMAIN,
        }
        if metadata:
            info["metadata"] = {key: _encodable(value) for key, value in metadata.items()}
        details.append(info)
    if retry_delay_seconds is not None:
        seconds = f"{max(0.0, retry_delay_seconds):.3f}".rstrip("0").rstrip(".")
        details.append({"@type": _DETAIL_TYPE + "RetryInfo", "retryDelay": f"{seconds}s"})
    error: dict[str, object] = {"code": code, "message": _encodable(message), "status": status}
    if details:
        error["details"] = details
    return msgspec.json.encode({"error": error})


def refuses_system_instruction(error: GoogleError) -> bool:
    """Whether the model or API version takes no system instruction, however well formed."""
    return error.code == 400 and _INSTRUCTION_REFUSED.search(error.message) is not None


def _encodable(text: str) -> str:
    # A message may quote a client's input, and that can hold a lone surrogate.
    return text.encode(errors="replace").decode()
