"""The types that requests and payloads are made of, and the check of JSON against them.

An optional member is declared `x: T | UnsetType = UNSET`: it may be left out, and never be null.
"""

import re
from typing import Annotated, Any, TypeForm

import msgspec

from station.wire.canonical import Json
from station.wire.ids import kind_of
from station.wire.refusal import violation

_FORMS: dict[str, str] = {}
_MISMATCH = re.compile(r"Expected `str` matching regex (.*?)(?= - at `|$)")


def form(pattern: str, description: str, **constraints: Any) -> msgspec.Meta:
    """Text that matches `pattern` whole. A refusal gives the description, not the pattern."""
    whole = f"^(?:{pattern})$(?!\\n)"
    _FORMS[repr(whole)] = description
    return msgspec.Meta(pattern=whole, description=description, **constraints)


def token_form(*kinds: str) -> msgspec.Meta:
    """An ID of one of these kinds. The first two characters spell the suite byte, 0x01."""
    names = "|".join(kinds)
    return form(f"ak:(?:{names}):A[Q-Za-f][A-Za-z0-9_-]{{42}}", f"an ID like ak:{names}:<token>")


_UUID7 = "[0-9a-f]{8}-[0-9a-f]{4}-7[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}"


def allocated_form(kind: str) -> msgspec.Meta:
    return form(f"ak:{kind}:{_UUID7}", f"an ID like ak:{kind}:<lowercase UUIDv7>")


_LEAP_YEAR = "(?:[0-9]{2}(?:0[48]|[2468][048]|[13579][26])|(?:[02468][048]|[13579][26])00)"
_DAY = (
    "(?:0[1-9]|1[0-2])-(?:0[1-9]|1[0-9]|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31"
)
_TIME = "(?:[01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9]\\.[0-9]{3}"

Timestamp = Annotated[
    str,
    form(
        f"(?!0000)(?:[0-9]{{4}}-(?:{_DAY})|{_LEAP_YEAR}-02-29)T{_TIME}Z",
        "a timestamp like 2026-01-31T23:59:59.000Z",
    ),
]
Counter = Annotated[int, msgspec.Meta(ge=0)]
Base64 = Annotated[str, form("[A-Za-z0-9_-]*", "unpadded base64url")]
Nonce = Annotated[str, form("[A-Za-z0-9_-]{43}", "32 bytes as 43 base64url characters")]
Digest = Annotated[str, form("sha256:[0-9a-f]{64}", "a digest like sha256:<hex>")]
BlobRef = Annotated[str, form("ak:blob:sha256:[0-9a-f]{64}", "an ID like ak:blob:sha256:<hex>")]
Uuid7 = Annotated[str, form(_UUID7, "a lowercase UUIDv7")]
DidCore = Annotated[
    str, form("ak:did_core:[a-z0-9]+:[!-~]+", "an ID like ak:did_core:key:z6Mk...", max_length=512)
]
Method = Annotated[
    str,
    form(
        "did:[a-z0-9]+:[^\\s#?]+#[A-Za-z0-9._:-]+",
        "a verification method like did:key:<key>#<key>",
        max_length=1024,
    ),
]
EventId = Annotated[str, token_form("event")]
CommitId = Annotated[str, token_form("realm_commit")]
RealmId = Annotated[str, token_form("realm")]
CircleId = Annotated[str, token_form("circle")]
StreamId = Annotated[str, token_form("realm", "circle", "sidecar")]
SidecarId = Annotated[str, token_form("sidecar")]
StrandId = Annotated[str, token_form("strand")]
MessageId = Annotated[str, token_form("message")]
GrantId = Annotated[str, token_form("grant")]
DeviceId = Annotated[str, allocated_form("device")]


class Closed(msgspec.Struct, forbid_unknown_fields=True, frozen=True, gc=False):
    """An object with no members but those declared."""


class AccountId(Closed, frozen=True):
    principal_id: DidCore
    station_id: DidCore


class AccountActor(Closed, frozen=True, tag_field="kind", tag="account"):
    account_id: AccountId


class ServiceActor(Closed, frozen=True, tag_field="kind", tag="service"):
    service_id: DidCore


class RealmRef(Closed, frozen=True, tag_field="kind", tag="realm"):
    realm_id: RealmId


class CircleRef(Closed, frozen=True, tag_field="kind", tag="circle"):
    realm_id: RealmId
    circle_id: CircleId


class SidecarRef(Closed, frozen=True, tag_field="kind", tag="sidecar"):
    realm_id: RealmId
    sidecar_id: SidecarId


class Revision(Closed, frozen=True):
    commit_id: CommitId
    stream_position: Counter


ActorId = AccountActor | ServiceActor
StreamRef = RealmRef | CircleRef | SidecarRef


def convert[T](value: Any, shape: TypeForm[T], where: str = "$") -> T:
    """Check parsed JSON against a type. `where` is the value's own path, for the refusal."""
    try:
        result: T = msgspec.convert(value, shape)
    except msgspec.ValidationError as error:
        detail = _MISMATCH.sub(lambda m: f"Expected {_FORMS.get(m[1], m[1])}", str(error))
        problem, found, path = detail.rpartition(" - at `$")
        located = (
            f"{where}{path[:-1][:200]}: {problem[:200]}" if found else f"{where}: {detail[:200]}"
        )
        raise violation(located) from None
    return result


def plain(value: Any) -> Any:
    """A typed value as JSON again."""
    return msgspec.to_builtins(value)


def account(principal: str, station_id: str) -> Json:
    return {"kind": "account", "account_id": {"principal_id": principal, "station_id": station_id}}


def service(service_id: str) -> Json:
    return {"kind": "service", "service_id": service_id}


def principal_of(actor: Json) -> str:
    """The DID core whose key speaks for an actor."""
    principal: str = actor.get("service_id") or actor["account_id"]["principal_id"]
    return principal


def stream_of(ref: Json) -> str:
    """A stream goes by the ID of its Realm, Circle or Sidecar."""
    stream: str = ref.get("circle_id") or ref.get("sidecar_id") or ref["realm_id"]
    return stream


def stream_ref(realm_id: str, stream: str) -> Json:
    """The inverse of `stream_of`."""
    if stream == realm_id:
        return {"kind": "realm", "realm_id": realm_id}
    kind = kind_of(stream)
    return {"kind": kind, "realm_id": realm_id, f"{kind}_id": stream}
