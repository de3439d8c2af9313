"""Refusals as HTTP answers."""

from collections.abc import Mapping

from station.api.operation import Reply
from station.wire import canonical
from station.wire.refusal import Refusal

PROBLEM_TYPE = "application/problem+json"


def problem(refusal: Refusal, headers: Mapping[str, str] | None = None) -> Reply:
    sent = dict(headers or {})
    if refusal.retry_after_ms is not None:
        sent["Retry-After"] = str(-(-refusal.retry_after_ms // 1000))
        sent["Retry-After-Ms"] = str(refusal.retry_after_ms)
    if refusal.status == 401:
        sent.setdefault("WWW-Authenticate", "Bearer")
    # A detail may quote bytes of a header or URL that are not UTF-8.
    detail = refusal.detail.encode(errors="backslashreplace").decode()
    body = canonical.dumps(refusal.problem() | {"detail": detail})
    return Reply(body, refusal.status, PROBLEM_TYPE, sent)
