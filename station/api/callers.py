"""The two kinds of caller that are not users: the Station's operator, and its peers."""

from station.api.call import Call
from station.wire.keys import did_of
from station.wire.refusal import denied


def require_operator(call: Call) -> None:
    """The operator is whoever can read the data folder, and so sign in with the Station's key."""
    if call.peer != call.authority.key.id:
        raise denied("only the operator may do this, with the Station's own key", "not_operator")


def is_peer(call: Call) -> bool:
    return any(peer.id == call.peer for peer in call.settings.access.peers)


def require_peer(call: Call) -> None:
    if not is_peer(call):
        raise denied(
            f"{call.authority.key.did} does not have this Station as a peer; its operator adds "
            f'under [access] in station.toml: peers = [{{ id = "{did_of(call.peer)}" }}]',
            "not_a_peer",
        )
