"""Why a request was not carried out: the protocol's codes, and the one map from them to HTTP."""

from enum import StrEnum
from typing import Any, Self

PROBLEM_TYPE = "https://arkret.org/problems/"


class Code(StrEnum):
    """A problem's code, with the HTTP status that carries it."""

    status: int

    def __new__(cls, value: str, status: int) -> Self:
        member = str.__new__(cls, value)
        member._value_ = value
        member.status = status
        return member

    JSON_INVALID = "json_invalid", 400
    PARAM_INVALID = "param_invalid", 400
    CURSOR_INTEGRITY_INVALID = "cursor_integrity_invalid", 400
    UNAUTHENTICATED = "unauthenticated", 401
    AUTH_EXPIRED = "auth_expired", 401
    SIGNATURE_INVALID = "signature_invalid", 401
    CAPABILITY_DENIED = "capability_denied", 403
    NOT_MEMBER = "not_member", 403
    CLAIM_REQUIRED = "claim_required", 403
    QUOTA_EXCEEDED = "quota_exceeded", 403
    REALM_FROZEN = "realm_frozen", 403
    NOT_FOUND = "not_found", 404
    UNRECOGNIZED_ENDPOINT = "unrecognized_endpoint", 404
    KEYPACKAGE_UNKNOWN = "keypackage_unknown", 404
    METHOD_NOT_ALLOWED = "method_not_allowed", 405
    CONFLICT = "conflict", 409
    DUPLICATE_CONFLICT = "duplicate_conflict", 409
    EPOCH_MISMATCH = "epoch_mismatch", 409
    DEPENDENCY_MISSING = "dependency_missing", 409
    FAILED_PRECONDITION = "failed_precondition", 409
    CLAIM_FAILED = "claim_failed", 409
    CURSOR_EXPIRED = "cursor_expired", 410
    PAYLOAD_TOO_LARGE = "payload_too_large", 413
    LIMIT_EXCEEDED = "limit_exceeded", 413
    UNSUPPORTED_CONTENT_ENCODING = "unsupported_content_encoding", 415
    RANGE_NOT_SATISFIABLE = "range_not_satisfiable", 416
    SCHEMA_VIOLATION = "schema_violation", 422
    DIGEST_MISMATCH = "digest_mismatch", 422
    UNSUPPORTED_OPERATION_VERSION = "unsupported_operation_version", 422
    RATE_LIMITED = "rate_limited", 429
    INTERNAL_ERROR = "internal_error", 500
    UNSUPPORTED_EVENT_KIND = "unsupported_event_kind", 501
    NOT_IMPLEMENTED = "not_implemented", 501
    TEMPORARILY_UNAVAILABLE = "temporarily_unavailable", 503
    INSUFFICIENT_STORAGE = "insufficient_storage", 507


_BY_TYPE = {PROBLEM_TYPE + code: code for code in Code}
_RETRYABLE = {Code.RATE_LIMITED, Code.TEMPORARILY_UNAVAILABLE, Code.INSUFFICIENT_STORAGE}


class Refusal(Exception):
    """A request that was not carried out.

    `detail` names the field or the remedy, `limit` is the registry key of the limit that was
    met, and `extra` holds any further members of the problem.
    """

    def __init__(
        self,
        code: Code,
        detail: str,
        *,
        reason: str | None = None,
        limit: str | None = None,
        retry_after_ms: int | None = None,
        extra: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(code, detail)
        self.code = code
        self.detail = detail
        self.reason = reason
        self.limit = limit
        self.retry_after_ms = retry_after_ms
        self.extra = extra or {}

    def __str__(self) -> str:
        name = f"{self.code}/{self.reason}" if self.reason else self.code
        return f"{self.detail} ({name})"

    @property
    def status(self) -> int:
        return self.code.status

    @property
    def retryable(self) -> bool:
        """Whether the same bytes may succeed later."""
        return self.code in _RETRYABLE

    def problem(self) -> dict[str, Any]:
        """The body of an `application/problem+json` answer."""
        optional = {
            "reason_code": self.reason,
            "limit": self.limit,
            "retry_after_ms": self.retry_after_ms,
        }
        return {
            **self.extra,
            "type": PROBLEM_TYPE + self.code,
            "title": self.code.replace("_", " ").capitalize(),
            "status": self.status,
            "detail": self.detail,
            **{name: value for name, value in optional.items() if value is not None},
        }

    @classmethod
    def from_problem(cls, problem: dict[str, Any]) -> Refusal:
        """Read a problem back. An unknown type is never taken for a retryable one."""
        rest = {name: value for name, value in problem.items() if name not in ("title", "status")}
        return cls(
            _BY_TYPE.get(str(rest.pop("type", "")), Code.INTERNAL_ERROR),
            str(rest.pop("detail", "the Station gave no detail")),
            reason=rest.pop("reason_code", None),
            limit=rest.pop("limit", None),
            retry_after_ms=rest.pop("retry_after_ms", None),
            extra=rest,
        )


def violation(detail: str, reason: str | None = None) -> Refusal:
    """The request has the wrong shape."""
    return Refusal(Code.SCHEMA_VIOLATION, detail, reason=reason)


def precondition(reason: str, detail: str) -> Refusal:
    """The current state forbids the request."""
    return Refusal(Code.FAILED_PRECONDITION, detail, reason=reason)


def stale(detail: str) -> Refusal:
    """An expected revision or head is no longer current."""
    return Refusal(Code.CONFLICT, detail, reason="cas_conflict")


def denied(detail: str, reason: str | None = None) -> Refusal:
    """The caller has no right to do this."""
    return Refusal(Code.CAPABILITY_DENIED, detail, reason=reason)


def not_found(noun: str) -> Refusal:
    """The answer for a missing thing and for a hidden one alike."""
    return Refusal(Code.NOT_FOUND, f"no such {noun}, or you may not see it")


def too_large(what: str, key: str, value: int) -> Refusal:
    """A limit in bytes was passed."""
    return Refusal(Code.PAYLOAD_TOO_LARGE, f"{what} is over {value} bytes", limit=key)


def too_many(what: str, key: str, value: int) -> Refusal:
    """A limit on a count was passed."""
    return Refusal(Code.LIMIT_EXCEEDED, f"more than {value} {what}", limit=key)


def too_deep(what: str, key: str, value: int) -> Refusal:
    """A limit on nesting was passed."""
    detail = f"{what} nests more than {value} deep"
    return Refusal(Code.SCHEMA_VIOLATION, detail, reason="structure_depth_exceeded", limit=key)
