"""What a Realm has besides its log: one row for each part, which says how it travels."""

from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from station.authority.core import Core
from station.authority.peers import Peers
from station.authority.projections import held
from station.mls.submission import Delivery
from station.store import epochs, keypackages, mail, mirroring
from station.store.blobs import Upload
from station.store.epochs import Epoch
from station.store.keypackages import Claim
from station.store.realms import Standing, StoredRealm
from station.store.transaction import Transaction
from station.wire import schema
from station.wire.canonical import Json
from station.wire.refusal import precondition
from station.wire.schema import Closed

PATH = "/_station/mirror/part"


@dataclass(frozen=True, slots=True)
class Part[T]:
    name: str
    item: Any  # The type T, to which a peer's answer is held.
    cursor: Any  # The type of `after`.
    # Each item that follows a cursor, with the cursor that follows the item.
    export: Callable[[StoredRealm, Any], Iterable[tuple[Any, T]]]
    take: Callable[[Transaction, StoredRealm, list[T]], None] | None = None
    private: bool = False  # It goes only to the Station that the Realm is being handed to.


class Load(Closed, frozen=True):
    items: list[Any]
    after: Any
    more: bool


def is_copy(realm: StoredRealm) -> bool:
    """Whether a Realm takes what a peer has. One that is written or frozen here does not."""
    return realm.header.standing in (Standing.MIRROR, Standing.RESTORED)


def copy_of(txn: Transaction, realm_id: str) -> StoredRealm:
    realm = held(txn, realm_id)
    if not is_copy(realm):
        detail = f"{realm_id} is {realm.header.standing} here, so it cannot follow a peer"
        raise precondition("realm_not_following", detail)
    return realm


async def fetch[T](
    peers: Peers, source: str, realm_id: str, part: Part[T], after: Any
) -> AsyncIterator[tuple[list[T], Any]]:
    """A part's items from a peer, page by page, each page with the cursor after it."""
    while True:
        asked = {"realm_id": realm_id, "part": part.name, "after": after}
        load = await peers.call(source, PATH, asked, Load)
        after = load.after
        yield [schema.convert(item, part.item, part.name) for item in load.items], after
        if not load.more:
            return


async def bring(
    core: Core, peers: Peers, source: str, realm_id: str, part: Part[Any], after: Any
) -> None:
    """Fetch a part, and store each page as it comes."""

    def job(items: list[Any], txn: Transaction) -> None:
        assert part.take
        part.take(txn, copy_of(txn, realm_id), items)

    async for items, _ in fetch(peers, source, realm_id, part, after):
        if items:
            await core.write(partial(job, items))


def _epochs(realm: StoredRealm, known: dict[str, int]) -> Iterator[tuple[Any, Epoch]]:
    for stream, number in mirroring.epochs_after(realm, known):
        if epoch := epochs.get(realm, stream, number):
            known[stream] = number
            yield known, epoch


def _take_epochs(txn: Transaction, realm: StoredRealm, items: list[Epoch]) -> None:
    """One that the log here has not reached is left until it has."""
    for epoch in items:
        stream = realm.stream(epoch.stream)
        if stream and epoch.position <= stream.position:
            epochs.check(realm, epoch)
            epochs.advance(txn, realm, epoch)


def _take_welcomes(txn: Transaction, realm: StoredRealm, items: list[Json]) -> None:
    schema.convert(items, list[Delivery], "welcomes")
    mail.import_welcomes(txn, realm.realm_id, items)


def _take_claims(txn: Transaction, realm: StoredRealm, items: list[Claim]) -> None:
    keypackages.import_claims(txn, realm.realm_id, items)


def _take_keys(txn: Transaction, realm: StoredRealm, items: list[tuple[str, str, str]]) -> None:
    for principal, key, digest in items:
        txn.remember_key(principal, key, realm, digest)


def drop_private(txn: Transaction, realm: StoredRealm) -> None:
    """Drop what only a governor keeps."""
    mail.drop_welcomes(txn, realm.realm_id)
    keypackages.drop_realm(txn, realm.realm_id)


UPLOADS: Part[Upload] = Part(
    "uploads",
    Upload,
    schema.Counter,
    lambda realm, after: mirroring.uploads(realm.tables, realm.realm_id, after),
)
EPOCHS: Part[Epoch] = Part("epochs", Epoch, dict[str, int], _epochs, _take_epochs)
WELCOMES: Part[Json] = Part(
    "welcomes",
    dict[str, Any],
    schema.Counter,
    lambda realm, after: mail.export_welcomes(realm.tables, realm.realm_id, after),
    _take_welcomes,
    private=True,
)
CLAIMS: Part[Claim] = Part(
    "claims",
    Claim,
    str,
    lambda realm, after: (
        (claim.id, claim)
        for claim in keypackages.export_claims(realm.tables, realm.realm_id, after)
    ),
    _take_claims,
    private=True,
)
KEYS: Part[tuple[str, str, str]] = Part(
    "idempotency_keys",
    tuple[str, str, str],
    schema.Counter,
    lambda realm, after: enumerate(mirroring.idempotency_keys(realm)[after:], after + 1),
    _take_keys,
    private=True,
)

PARTS: dict[str, Part[Any]] = {p.name: p for p in (UPLOADS, EPOCHS, WELCOMES, CLAIMS, KEYS)}
