"""Seeded random walks through a real Station, held to what must be true after any of them.

STATION_WALKS=200 takes that many, where the default is two.
"""

import asyncio
import os
from random import Random

import pytest

from station.vault.findings import proved
from station.vault.verify import verify_folder
from station.wire.refusal import Refusal
from tests.access.invariants import BUDGET, Listeners, assert_silent, check_user, maximal_snapshot
from tests.access.walk import ALL_HISTORY, Walk

WALKS = int(os.environ.get("STATION_WALKS", "2"))
STEPS = 150


@pytest.mark.parametrize("seed", range(WALKS))
async def test_a_random_walk(make_station, connect, stack, clock, seed):
    random, since_join = Random(seed), bool(seed % 2)
    settings = {"limits": {"snapshot_bytes": BUDGET}}
    station = await make_station(settings, clock=clock)
    realm = await (await connect(station)).create_realm(
        "Walk",
        history="since_join" if since_join else ALL_HISTORY,
        settle_above_percent=None if seed % 3 == 2 else 60,
    )
    walk, done = Walk(random, realm, since_join, users=4), 0
    await walk.sign_in(station, connect)
    listeners = Listeners(walk)
    stack.push_async_callback(listeners.close)

    for number in range(1, STEPS + 1):
        clock.set(clock.now() + 1000)
        listeners.check()
        listeners.renew()
        step, place, user = walk.choose()
        try:
            await step(walk, walk.scope(user, place), place)
            done += 1
        except Refusal as refusal:
            assert refusal.status < 500, refusal
            assert_silent(walk, user, str(refusal.problem()))
        if number % 10 == 0:
            whole, size = await maximal_snapshot(station, walk)
            for user in walk.handles if number == STEPS else [walk.anyone()]:
                await check_user(walk, user, whole, size)
        if random.random() < 0.015:
            await listeners.close()
            await station.close()
            station = await make_station(settings, clock=clock, data_dir=station.data_dir)
            await walk.sign_in(station, connect)

    await listeners.close()
    assert done > STEPS // 5 and listeners.heard, "a walk of refusals shows nothing"
    (replayed,) = await asyncio.to_thread(lambda: proved(verify_folder(station.data_dir)))
    assert replayed.commits > sum(len(place.receipts) for place in walk.model.places.values())
