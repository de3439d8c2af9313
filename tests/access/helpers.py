import pytest

from station.wire.refusal import Refusal
from tests.support import refused

NOW = 1_800_000_000_000
SEND = "ak.message.create"


def key(scope):
    """The key behind a handle."""
    return scope.client.key


def forbidden(reason=None):
    return refused("capability_denied", reason)


def failed(reason):
    return refused("failed_precondition", reason)


def hidden():
    return refused("not_found")


def over(limit):
    return refused("limit_exceeded", limit=limit)


async def problem_of(call):
    with pytest.raises(Refusal) as caught:
        await call
    return caught.value.problem()


async def regrant(issuer, who, what=SEND, **changes):
    """Submit the grant that the client would make, with some of its members replaced."""
    event = await issuer.grants.compose(who, what)
    return await issuer.write(event.kind, {"grant": event.payload["grant"] | changes})


async def delegate(issuer, who, parents, actions=(SEND,), **changes):
    """Submit a grant that cites these parents, with none of the client's care."""
    grant = {
        "schema": "ak.schema.capability.v1",
        "realm_id": issuer.id,
        "issuer_id": issuer.actor,
        "subject": who.actor,
        "actions": list(actions),
        "resources": [{"kind": "realm", "realm_id": issuer.id}],
        "issued_at": issuer.client.stamp(),
        "issuer_authority_refs": [
            {"kind": "grant", "grant_id": parent.object_id("grant")} for parent in parents
        ],
    }
    return await issuer.write("ak.capability.grant", {"grant": grant | changes})
