"""Google's error bodies."""

from types import MappingProxyType
from typing import Any

from gateway.simulator.exchange import Reply, json_reply
from gateway.simulator.messages import ErrorName

PROJECT = "projects/123456789012"
_SERVICE = "generativelanguage.googleapis.com"
_METRIC = f"{_SERVICE}/generate_content_requests"
_STATUSES = MappingProxyType(
    {
        400: "INVALID_ARGUMENT",
        401: "UNAUTHENTICATED",
        402: "RESOURCE_EXHAUSTED",
        403: "PERMISSION_DENIED",
        404: "NOT_FOUND",
        408: "DEADLINE_EXCEEDED",
        429: "RESOURCE_EXHAUSTED",
        499: "CANCELLED",
        500: "INTERNAL",
        503: "UNAVAILABLE",
        504: "DEADLINE_EXCEEDED",
    }
)


class GoogleError(Exception):
    def __init__(self, code: int, message: str, *details: dict[str, Any], status: str = "") -> None:
        super().__init__(message)
        self.code = code
        error = {"code": code, "message": message, "status": status or _STATUSES[code]}
        self.document = {"error": error | {"details": details} if details else error}

    def reply(self) -> Reply:
        return json_reply(self.document, self.code)


def invalid(message: str) -> GoogleError:
    return GoogleError(400, message)


def bad_field(message: str) -> GoogleError:
    """A body that does not fit the request's protobuf message."""
    violations = [{"description": message}]
    return GoogleError(400, message, _detail("BadRequest", fieldViolations=violations))


def named_error(name: ErrorName, key: str, model: str = "", retry_delay: str = "") -> GoogleError:
    """The error of that name. Some repeat the caller's key, as Google's do."""
    per_minute = _quota_details("PerMinute", model, retry_delay)
    exceeded = "You exceeded your current quota, please check your plan and billing details."
    errors: dict[ErrorName, GoogleError] = {
        "bad_key": GoogleError(
            400,
            "API key not valid. Please pass a valid API key.",
            _reason("API_KEY_INVALID"),
            _detail("DebugInfo", detail=f"Invalid API key: {key}"),
        ),
        "bad_region": GoogleError(
            400, "User location is not supported for the API use.", status="FAILED_PRECONDITION"
        ),
        "unauthenticated": GoogleError(
            401,
            "Request had invalid authentication credentials.",
            _reason("ACCESS_TOKEN_TYPE_UNSUPPORTED"),
        ),
        "credits_depleted": GoogleError(402, "Your prepayment credits are depleted."),
        "service_disabled": GoogleError(
            403,
            f"Generative Language API has not been used in {PROJECT} before or it is disabled.",
            _reason("SERVICE_DISABLED", consumer=PROJECT),
        ),
        "permission_denied": GoogleError(
            403,
            f"Permission 'aiplatform.endpoints.predict' denied on resource '{PROJECT}'.",
            _reason("IAM_PERMISSION_DENIED", permission="aiplatform.endpoints.predict"),
        ),
        "suspended": GoogleError(
            403,
            f"Permission denied: Consumer 'api_key:{key}' has been suspended.",
            _reason("CONSUMER_SUSPENDED", consumer=PROJECT),
        ),
        "request_timeout": GoogleError(408, "The request timed out."),
        "quota_per_minute": GoogleError(
            429, f"{exceeded}\nPlease retry in {retry_delay}.", *per_minute
        ),
        "quota_per_day": GoogleError(429, exceeded, *_quota_details("PerDay", model, retry_delay)),
        "no_allowance": GoogleError(
            429, f"{exceeded}\n* Quota exceeded for metric: {_METRIC}, limit: 0", *per_minute
        ),
        "capacity": GoogleError(429, "Resource has been exhausted (e.g. check quota)."),
        "quota_older_form": GoogleError(
            429,
            f"Quota exceeded for quota metric '{_METRIC}' for consumer '{PROJECT}'.",
            _reason(
                "RATE_LIMIT_EXCEEDED",
                consumer=PROJECT,
                quota_limit="GenerateContentRequestsPerMinutePerProjectPerRegion",
            ),
        ),
        "cancelled": GoogleError(499, "The operation was cancelled."),
        "internal": GoogleError(500, "An internal error has occurred."),
        "unavailable": GoogleError(503, "This model is currently experiencing high demand."),
        "deadline_exceeded": GoogleError(504, "Deadline expired before operation could complete."),
    }
    return errors[name]


def _detail(kind: str, **fields: object) -> dict[str, Any]:
    return {"@type": f"type.googleapis.com/google.rpc.{kind}", **fields}


def _reason(reason: str, **metadata: str) -> dict[str, Any]:
    metadata["service"] = _SERVICE
    return _detail("ErrorInfo", reason=reason, domain="googleapis.com", metadata=metadata)


def _quota_details(period: str, model: str, retry_delay: str) -> list[dict[str, Any]]:
    violation = {
        "quotaMetric": _METRIC,
        "quotaId": f"GenerateRequests{period}PerProjectPerModel",
        "quotaDimensions": {"location": "global", "model": model},
        "quotaValue": "1000",
    }
    return [
        _detail("QuotaFailure", violations=[violation]),
        _detail("RetryInfo", retryDelay=retry_delay),
    ]
