"""Helpers that tests share. The fixtures built on them are in tests/conftest.py."""

from contextlib import contextmanager

import pytest

from station.wire.refusal import Refusal


@contextmanager
def refused(code, reason=None, *, limit=None):
    """`with refused("failed_precondition", "message_settled") as caught: ...`"""
    with pytest.raises(Refusal) as caught:
        yield caught
    refusal = caught.value
    assert refusal.code == code, refusal
    assert reason in (None, refusal.reason), refusal
    assert limit in (None, refusal.limit), refusal


async def collect(iterator):
    return [item async for item in iterator]


async def texts(scope, **options):
    """The text of each message and revision in a scope's history."""
    return [entry.text async for entry in scope.history(**options) if entry.text is not None]
