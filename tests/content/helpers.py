import pytest

from station.wire.ids import content_id
from station.wire.refusal import Refusal


def missing(noun):
    """A well-formed ID that nothing has."""
    return content_id(noun, b"nothing")


async def problem_of(call):
    with pytest.raises(Refusal) as caught:
        await call
    return caught.value.problem()


def ids(items):
    return [item.id for item in items]


def stored_bytes(station):
    """Everything in a Station's database and its write-ahead log."""
    return b"".join(path.read_bytes() for path in station.data_dir.glob("station.db*"))
