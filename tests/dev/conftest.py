"""The package's own fixtures, which pytest does not find by itself in an uninstalled checkout."""

from station.testing import ephemeral_station, make_ephemeral_station  # noqa: F401
