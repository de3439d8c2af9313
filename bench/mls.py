"""A large encrypted group: welcoming a thousand members at once, and then changing its keys."""

import statistics
import time

from bench.harness import server
from station import Client, Key
from station.client.scope import EVENTS
from station.wire.canonical import dumps
from tests.mls import simulated as sim
from tests.mls.party import Person, Seat


async def run(run):
    members = run.size(1000)
    with server() as served:
        async with Client(served.url, Key.generate()) as client:
            realm = await client.create_realm("Bench")
            seat = Seat(Person(realm), realm)
            await seat.create()
            claims = [await newcomer(served.url, seat) for _ in range(members - 1)]
            welcoming = await admit(seat, claims)
            # No other member has committed, so each update carries a ciphertext for every one.
            updates = [await admit(seat) for _ in range(3 if run.quick else 21)]
            state = await seat.mls.public_state()
            assert (len(state.leaves), state.tree_hash) == (members, seat.group.context.tree_hash)
    run.report(f"A Commit with {len(claims):,} Welcomes", welcoming, "ms")
    name, note = f"An update Commit, {members:,} members", f"slowest {max(updates):.0f} ms"
    run.report(name, statistics.median(updates), "ms", under=100, note=note)


async def newcomer(url, seat):
    """A claim on the KeyPackage of a new member of the Realm."""
    async with Client(url, Key.generate()) as client:
        await seat.scope.members.invite(client.key.id, "reader")
        (claim,) = await seat.claim(Person(await client.join(seat.scope.id)))
        return claim


async def admit(seat, claims=()):
    """Milliseconds from sending a Commit to its durable answer."""
    submission, commit = await seat.prepare(claims)
    body = dumps(submission)
    started = time.perf_counter()
    await seat.person.client.call("POST", EVENTS, body)
    elapsed = time.perf_counter() - started
    seat.shared["group"] = sim.advance(seat.group, commit)
    return elapsed * 1000
