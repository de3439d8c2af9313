"""The table of operations: each feature's module gives its rows."""

from station.api.routes import (
    blobs,
    directory,
    evidence,
    handoff,
    log,
    mail,
    mirrors,
    mls,
    push,
    queries,
    recovery,
    service,
    state,
    subscriptions,
)

_FEATURES = (
    service,
    log,
    state,
    directory,
    mail,
    mls,
    push,
    queries,
    blobs,
    subscriptions,
    mirrors,
    handoff,
    evidence,
    recovery,
)

OPERATIONS = tuple(operation for feature in _FEATURES for operation in feature.OPERATIONS)
