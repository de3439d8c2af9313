"""The governance binding, which ties an epoch to the Event that made it.

An Event's payload states it as JSON, and the GroupContext holds the same object as CBOR. Members'
keys derive from the GroupContext, so a Commit cannot be replayed under another Event.
"""

from station.mls.messages import GroupContext
from station.mls.nodes import GOVERNANCE_BINDING
from station.registry import Limits
from station.wire import cbor
from station.wire.canonical import Json
from station.wire.refusal import Refusal, precondition, too_large


def mismatch(detail: str) -> Refusal:
    return precondition("governance_binding_mismatch", detail)


def check(context: GroupContext, binding: Json, limits: Limits) -> None:
    data = context.extensions.get(GOVERNANCE_BINDING)
    if data is None:
        raise mismatch(f"the GroupContext has no extension 0x{GOVERNANCE_BINDING:04X}")
    if len(data) > limits.mls_binding_bytes:
        raise too_large("the governance binding", "mls_binding_bytes", limits.mls_binding_bytes)
    cbor.loads(
        data,
        max_bytes=limits.mls_binding_bytes,
        max_depth=limits.mls_binding_depth,
        max_items=limits.mls_binding_items,
    )
    if data != cbor.dumps(binding):
        raise mismatch("the binding in the GroupContext is not the payload's governance_binding")
    if context.epoch != binding["next_epoch"]:
        raise mismatch(f"next_epoch must be the GroupContext's epoch, {context.epoch}")
