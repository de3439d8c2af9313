"""How a call can fail, besides the Station's own `Refusal`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from station.wire.refusal import Refusal


class Unreachable(ConnectionError):
    """No answer came. A write may or may not have landed: submit the same Event to find out."""


class Unverified(Exception):
    """An answer came, and it is not what an honest Station could have sent."""


class WrongStation(Unverified):
    """The Station at this URL is not the one that was pinned."""

    def __init__(self, url: str, expected: str, found: str) -> None:
        super().__init__(f"the Station at {url} is {found}, and {expected} was expected")
        self.url, self.expected, self.found = url, expected, found


@contextmanager
def verifying(what: str) -> Iterator[None]:
    """Around the checks of an answer: a failed check or a wrong shape becomes `Unverified`."""
    try:
        yield
    except Refusal as refusal:
        raise Unverified(f"{what} does not verify: {refusal.detail}") from None
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise Unverified(f"{what} is malformed: {error!r:.200}") from error
