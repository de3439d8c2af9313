"""Let pages of the listed origins call the Station, and no others."""

from collections.abc import Collection

from aiohttp import web

from station.api.operation import Reply
from station.api.problems import problem
from station.wire.refusal import Code, Refusal, denied

_REQUEST_HEADERS = "Authorization, Content-Type, DPoP, Arkret-Operation, Range, If-Range"
_RESPONSE_HEADERS = (
    "DPoP-Nonce, Retry-After, Retry-After-Ms, Arkret-Operation, Heartbeat-Ms, "
    "Accept-Ranges, Content-Disposition, Content-Range, ETag"
)
_PREFLIGHT_MAX_AGE = "600"


def allow(request: web.BaseRequest, origins: Collection[str]) -> dict[str, str]:
    """The headers that let a listed origin read an answer."""
    headers = {"Vary": "Origin"}
    if (origin := request.headers.get("Origin", "")) in origins:
        headers["Access-Control-Allow-Origin"] = origin
        headers["Access-Control-Expose-Headers"] = _RESPONSE_HEADERS
    return headers


def other_method(
    request: web.BaseRequest, methods: Collection[str], origins: Collection[str]
) -> Reply:
    """Answer a method that a path doesn't have: a browser's preflight, or a mistake."""
    allowed = ", ".join(methods)
    if request.method != "OPTIONS" or "Origin" not in request.headers:
        refusal = Refusal(Code.METHOD_NOT_ALLOWED, f"this endpoint takes {allowed}")
        return problem(refusal, {"Allow": allowed})
    if request.headers["Origin"] not in origins:
        raise denied("this origin is not in the Station's cors_origins", "unknown_origin")
    headers = {
        "Access-Control-Allow-Methods": allowed,
        "Access-Control-Allow-Headers": _REQUEST_HEADERS,
        "Access-Control-Max-Age": _PREFLIGHT_MAX_AGE,
    }
    return Reply(status=204, headers=headers)
