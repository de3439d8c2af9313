"""What a client remembers of a Realm's Commits, so as to notice a rival to one of them."""

from collections import OrderedDict

from station.client.errors import Forked
from station.wire.canonical import Json
from station.wire.schema import stream_of

_RECENT = 256  # Commits kept besides each stream's newest, so that a rival is noticed at once.


class Witness:
    """Takes Commits whose signatures have been checked. `forks` is the evidence, by stream."""

    def __init__(self) -> None:
        self.newest: dict[str, Json] = {}  # The highest Commit of each stream.
        self.forks: dict[str | None, Forked] = {}  # Under None, a fork of the whole Realm.
        self._recent: OrderedDict[tuple[str, int], Json] = OrderedDict()

    def check(self, stream: str) -> None:
        """Raise the fork that has frozen a stream, if one has."""
        if self.forks and (fork := self.forks.get(None) or self.forks.get(stream)):
            raise Forked(fork.stream, fork.held, fork.offered)

    def freeze(self, stream: str | None, held: Json, offered: Json) -> Forked:
        return self.forks.setdefault(stream, Forked(stream, held, offered))

    def take(self, commit: Json) -> None:
        """Remember a Commit, unless it is on a frozen stream or is a rival to one remembered."""
        stream, position = stream_of(commit["stream_ref"]), commit["stream_position"]
        self.check(stream)
        newest = self.newest.get(stream)
        if newest is None or newest["stream_position"] < position:
            self.newest[stream] = commit
        elif newest["stream_position"] == position:
            self._compare(stream, newest, commit)
        self._compare(stream, self._remember(stream, commit), commit)

    def extend(self, stream: str, commit: Json) -> bool:
        """Take a Commit if it directly follows the newest of its stream, as nearly all do."""
        newest = self.newest.get(stream)
        if self.forks or not newest or newest["commit_id"] != commit["previous_commit_ref"]:
            return False
        if newest["stream_position"] + 1 != commit["stream_position"]:
            return False
        self.newest[stream] = self._remember(stream, commit)
        return True

    def _remember(self, stream: str, commit: Json) -> Json:
        if len(self._recent) > _RECENT:
            self._recent.popitem(last=False)
        return self._recent.setdefault((stream, commit["stream_position"]), commit)

    def _compare(self, stream: str, held: Json, offered: Json) -> None:
        if held["commit_id"] != offered["commit_id"]:
            raise self.freeze(stream, held, offered)


def continues(held: Json, commit: Json) -> bool | None:
    """Whether two Commits of a stream lie on one chain, or None if they alone can't say."""
    gap = commit["stream_position"] - held["stream_position"]
    if gap in (0, 1):
        return bool(commit["previous_commit_ref" if gap else "commit_id"] == held["commit_id"])
    # Commit times never go back along a chain.
    return False if gap < 0 and commit["committed_at"] > held["committed_at"] else None
