"""How a call can fail, besides the Station's own `Refusal`."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from station.wire.canonical import Json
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


class RolledBack(Unverified):
    """The Station lacks `held`: a Commit, or a handoff, that this client has verified."""

    def __init__(self, detail: str, held: Json) -> None:
        super().__init__(detail)
        self.held = held


class Forked(Unverified):
    """Two valid Commits at one position of `stream`, or with no stream two valid handoffs.

    `held` and `offered` prove it to anyone. Neither is preferred, so nothing more is believed
    or written there.
    """

    def __init__(self, stream: str | None, held: Json, offered: Json) -> None:
        if stream:
            what = f"Commits at position {held['stream_position']} of {stream}, which is frozen"
        else:
            generation = held["handoff"]["from_generation"]
            what = f"handoffs of generation {generation}, so the Realm is frozen"
        super().__init__(f"the log has forked: there are two validly signed {what}")
        self.stream, self.held, self.offered = stream, held, offered


class Incomplete(Exception):
    """A backfill read every stream but those in `failures`."""

    def __init__(self, failures: Mapping[str, Exception]) -> None:
        stream, cause = next(iter(failures.items()))
        others = f" (and {len(failures) - 1} more)" if len(failures) > 1 else ""
        super().__init__(f"could not read {stream}{others}: {cause}")
        self.failures = failures


@contextmanager
def verifying(what: str) -> Iterator[None]:
    """Around the checks of an answer: a failed check or a wrong shape becomes `Unverified`."""
    try:
        yield
    except Refusal as refusal:
        raise Unverified(f"{what} does not verify: {refusal.detail}") from None
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise Unverified(f"{what} is malformed: {error!r:.200}") from error
