"""The table of operations: each feature's module gives its rows."""

from station.api.routes import blobs, directory, log, mail, mls, push, queries, service, state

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
)

OPERATIONS = tuple(operation for feature in _FEATURES for operation in feature.OPERATIONS)
