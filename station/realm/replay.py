"""Following a Realm's log: chains, governors, handoffs and erasures, and then the reducers.

A replay applies and never admits, so it proves who signed what and in which order, and not that
the governor was right to accept it.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

from station import registry
from station.realm import history, kinds, snapshot
from station.realm.kind import Write
from station.realm.messages import _ERASED
from station.realm.projection import Projection
from station.realm.record import Examined
from station.realm.state import MESSAGE, Draft, State
from station.wire.bundle import check_transition, first_governor, governor_before
from station.wire.canonical import Json, dumps
from station.wire.commit import Governor, check_follows
from station.wire.ids import digest, retype
from station.wire.refusal import Code, Refusal, violation

# What the stubs seen so far ask of the Event that they name as their eraser, keyed by its ID.
# It is a row so that a mirror keeps it across pages and restarts.
_OWED = "_owed_erasure"
_CLUMSY = (ArithmeticError, AssertionError, AttributeError, LookupError, TypeError, ValueError)


class Equivocation(Refusal):
    """Two valid Commits at one position, or two valid handoffs of one generation."""

    def __init__(self, realm_id: str, stream_id: str | None, held: Json, offered: Json) -> None:
        if stream_id:
            what = f"Commits at position {held['stream_position']} of {stream_id}"
        else:
            what = f"handoffs from generation {held['handoff']['from_generation']} of {realm_id}"
        super().__init__(Code.CONFLICT, f"two different valid {what}", reason="equivocation")
        self.realm_id = realm_id
        self.stream_id = stream_id  # None for handoffs, and then the two are whole transitions.
        self.held = held
        self.offered = offered


class Replay(ABC):
    """One Realm's log, taken up wherever its state has got to. A subclass keeps the results."""

    def __init__(
        self, state: State, governor: Governor | None = None, passed: Sequence[Json] = ()
    ) -> None:
        """`governor` is the state's current one, and `passed` the transitions that led to it."""
        self.state = state
        self._transitions = list(passed)  # Those passed, and then those that lie ahead.
        self.chain = list(map(governor_before, passed))  # Each generation's governor, so far.
        if governor:
            self.chain.append(governor)

    @abstractmethod
    def held(self, stream_id: str, position: int) -> Json:
        """The Commit that was taken at a position."""

    @abstractmethod
    def keep(self, write: Write, examined: Examined) -> None:
        """Make `write.state`, a Draft over `self.state`, part of it."""

    @abstractmethod
    def keep_handoff(self, transition: Json, governor: Governor) -> None:
        """Note that the Realm has passed to `governor`."""

    def expect(self, transitions: Sequence[Json]) -> None:
        """Learn the Realm's handoffs, from the first on, as its authority bundle lists them."""
        passed = self._transitions[: max(len(self.chain) - 1, 0)]
        for governor, held, offered in zip(self.chain, passed, transitions, strict=False):
            if offered != held:
                self._check_transition(offered, governor)
                if offered["handoff"]["handoff_id"] != held["handoff"]["handoff_id"]:
                    raise Equivocation(self.state.realm_id, None, held, offered)
        self._transitions = [*passed, *transitions[len(passed) :]]

    def take(self, examined: Examined) -> bool:
        """Follow the log by one record. Returns False for one that was already taken."""
        event, commit, signer = examined.event, examined.commit, examined.signer
        if event.realm_id != self.state.realm_id:
            raise violation(f"the record belongs to {event.realm_id}")
        if not self.chain:
            self.chain.append(first_governor(event))
        if signer.generation >= len(self.chain):
            self.pass_handoffs()
        if signer.generation >= len(self.chain):
            detail = f"no handoff at these heads leads to generation {signer.generation}"
            raise Refusal(Code.DEPENDENCY_MISSING, detail, reason="authority_chain_invalid")
        if signer != self.chain[signer.generation]:
            detail = f"{signer.service_id} does not govern generation {signer.generation}"
            raise Refusal(Code.SIGNATURE_INVALID, detail)

        stream, position = self.state.stream(event.stream), commit["stream_position"]
        if stream and position <= stream.position:
            held = self.held(event.stream, position)
            if held["commit_id"] != commit["commit_id"]:
                raise Equivocation(event.realm_id, event.stream, held, commit)
            return False
        if stream is None and event.stream != event.realm_id:
            raise Refusal(Code.DEPENDENCY_MISSING, f"no earlier Event opens {event.stream}")
        check_follows(commit, *((stream.position, stream.commit_id) if stream else (-1, None)))
        if signer != self.chain[-1]:
            detail = f"the Commit was signed under generation {signer.generation}, after its end"
            raise Refusal(Code.SIGNATURE_INVALID, detail, reason="authority_chain_invalid")
        self.keep(self._apply(examined), examined)
        return True

    def pass_handoffs(self) -> bool:
        """Pass each expected handoff that was made at these heads. Returns whether none is left."""
        while self.chain and len(self._transitions) >= len(self.chain):
            transition = self._transitions[len(self.chain) - 1]
            governor = self._check_transition(transition, self.chain[-1])
            if transition["handoff"]["final_stream_heads_digest"] != heads_digest(self.state):
                return False
            if not self.holds(self.state.realm_id, transition["change_commit"]):
                raise violation("a handoff cites a Commit that is not in the log")
            self.chain.append(governor)
            self.keep_handoff(transition, governor)
        return len(self._transitions) < max(len(self.chain), 1)

    def holds(self, stream_id: str, head: Json) -> bool:
        """Whether the log so far has this `commit_id` at this `stream_position`."""
        stream, position = self.state.stream(stream_id), head["stream_position"]
        if stream is None or position > stream.position:
            return False
        at_head = position == stream.position
        found = stream.commit_id if at_head else self.held(stream_id, position)["commit_id"]
        return bool(found == head["commit_id"])

    def finish(self) -> None:
        """Check what can be judged only at the end of the log."""
        if not self.pass_handoffs():
            detail = f"the log never has the heads at which generation {len(self.chain) - 1} ended"
            raise Refusal(Code.DEPENDENCY_MISSING, detail, reason="authority_chain_invalid")
        for row in self.state.rows(_OWED):
            raise _uncovered(row.value, f"{row.key}, which is not later in the log")

    def _check_transition(self, transition: Json, governor: Governor) -> Governor:
        limits = registry.defaults().limits
        return check_transition(transition, self.state.realm_id, governor, limits)

    def _apply(self, examined: Examined) -> Write:
        event = examined.event
        try:
            write = kinds.apply(
                Draft(self.state), event, examined.payload, examined.commit, examined.annex
            )
        except _CLUMSY as error:
            # A reducer may rely on what admission checks, and a dishonest governor need not have.
            raise violation(f"{event.kind} does not apply to the Realm's state") from error
        if examined.payload is None:
            _owe(write)
        elif write.erases or event.kind == history.PRUNE:
            _settle_owed(write)
        return write


class Rebuild(Replay):
    """A replay from the genesis, into memory. It keeps the state, and none of the log."""

    state: Projection

    def __init__(self, realm_id: str, commit_at: Callable[[str, int], Json]) -> None:
        """`commit_at` finds a Commit that has been taken, which is seldom needed."""
        super().__init__(Projection(realm_id))
        self._commit_at = commit_at

    def held(self, stream_id: str, position: int) -> Json:
        return self._commit_at(stream_id, position)

    def keep(self, write: Write, examined: Examined) -> None:
        self.state.merge(write.state)

    def keep_handoff(self, transition: Json, governor: Governor) -> None:
        """`chain` is all that is kept of it."""


def heads_digest(state: State) -> str:
    """A handoff's `final_stream_heads_digest`."""
    streams = snapshot.in_order(state.streams())
    return digest(dumps([snapshot.head(state.realm_id, stream) for stream in streams]))


def _owe(write: Write) -> None:
    """Note what a stub's eraser must turn out to be: a redaction of `target`, or else a prune of
    `stream` as far as `before`. Either is None if no such Event could cover all of its stubs."""
    event, state = write.event, write.state
    created = event.kind.endswith(".create")
    target = retype(event.id if created else next(iter(event.payload.values())), "event")
    message_id = retype(target, "message")
    message = state.row(_ERASED, message_id) or state.row(MESSAGE, message_id)
    origin = message.settles if message and message.stream == event.stream else None
    before = None if origin is None else origin + 1
    eraser = event.json["erased_by"]
    first = {"stream": event.stream, "position": write.position, "target": target, "before": before}
    owed = state.value(_OWED, eraser, first)
    prunable = before and owed["before"] and owed["stream"] == event.stream
    widened = {
        "target": target if target == owed["target"] else None,
        "before": max(before, owed["before"]) if prunable else None,
    }
    write.put(_OWED, eraser, owed | widened)


def _settle_owed(write: Write) -> None:
    event = write.event
    if (owed := write.state.value(_OWED, event.id)) is None:
        return
    if write.erases:
        covered = owed["target"] == retype(write.erases, "event")
    else:
        reach = event.payload["before_position"] if owed["stream"] == event.stream else 0
        covered = owed["before"] is not None and owed["before"] <= reach
    if not covered:
        raise _uncovered(owed, f"{event.id}, which does not cover all that is laid to it")
    write.remove(_OWED, event.id)


def _uncovered(owed: Json, eraser: str) -> Refusal:
    place = {"stream": owed["stream"], "position": owed["position"]}
    detail = "the Event at position {position} of {stream} is said to be erased by ".format(**place)
    return Refusal(Code.DEPENDENCY_MISSING, detail + eraser, reason="stub_uncovered", extra=place)
