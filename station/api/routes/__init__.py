"""The table of operations: each feature's module gives its rows."""

from station.api.routes import log, service, state

_FEATURES = (
    service,
    log,
    state,
)

OPERATIONS = tuple(operation for feature in _FEATURES for operation in feature.OPERATIONS)
