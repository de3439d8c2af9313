"""The table of operations: each feature's module gives its rows."""

from station.api.routes import service

OPERATIONS = (*service.OPERATIONS,)
