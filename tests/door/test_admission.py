"""Slots: who waits, in what order, and what the answer is when the wait runs out."""

import asyncio
import logging
import random
from types import SimpleNamespace

import pytest

from station import Refusal, config
from station.admission.budget import ByteBudget
from station.admission.slots import Slots, overloaded
from tests.door.rig import sign_in, until


async def test_a_full_server_sheds_with_a_hint_and_stays_ready(rig, caplog):
    await rig.start(
        admission_control={"max_in_flight": 1, "acquire_timeout": "100ms"},
        ops={"log_summary_interval": 0.5},
    )
    others = [await rig.user() for _ in range(3)]
    await rig.hold(await sign_in(rig.url))
    for answer in await asyncio.gather(*(line.ask("/msa") for line in others)):
        assert answer.problem == (503, "temporarily_unavailable", "max_in_flight")
        assert (answer.json["detail"], answer.json["retry_after_ms"]) == ("server at capacity", 50)
        assert (answer.headers["retry-after"], answer.headers["retry-after-ms"]) == ("1", "50")
    ready = await rig.ops("/readyz")
    assert ready.status == 200
    assert ready.json["details"]["admission"].items() >= {"inFlight": 1, "shedTotal": 3}.items()
    metrics = await rig.metrics()
    assert metrics["ricochet_admission_shed_total"] == 3
    assert metrics["ricochet_admission_waited_total"] == 3
    labels = '{operation="echo",outcome="overloaded",protocol="msa"}'
    assert metrics["ricochet_requests_total" + labels] == 3
    assert not any("rate_limited" in name for name in metrics)
    await until(lambda: len(caplog.messages) == 2)
    assert caplog.messages[0].startswith("request not admitted: peer=ak:did_core:key:")
    assert caplog.messages[0].endswith("in_flight=1")
    assert caplog.messages[1].startswith("request not admitted: 2 more")


@pytest.mark.parametrize(
    ("timeout", "hint"), [("100ms", 50), ("2s", 500), ("5s", 1000), (60, 1000)]
)
def test_the_hint_is_a_quarter_of_the_timeout_within_bounds(timeout, hint):
    settings = config.load(overrides={"admission_control": {"acquire_timeout": timeout}})
    assert overloaded(settings, "").retry_after_ms == hint


async def test_waiters_are_served_in_order_of_arrival(rig):
    await rig.start(admission_control={"max_in_flight": 1})
    tokens = [await sign_in(rig.url) for _ in range(3)]
    lines = [await rig.hold(tokens[n % 3], n) for n in range(6)]
    assert rig.entered == [0]
    rig.open_gate(6)
    assert [(await line.read()).status for line in lines] == [200] * 6
    assert rig.entered == list(range(6))
    metrics = await rig.metrics()
    assert (
        metrics["ricochet_admission_tracked_peers"] == metrics["ricochet_requests_in_flight"] == 0
    )


async def test_a_peer_at_its_bound_is_shed_alone(rig):
    await rig.start(admission_control={"max_in_flight_per_peer": 2, "acquire_timeout": 0.05})
    greedy, polite = await rig.user(), await rig.user()
    await rig.hold(greedy.token)
    await rig.hold(greedy.token)
    assert (await greedy.ask("/msa")).problem[::2] == (503, "max_in_flight_per_peer")
    assert (await polite.ask("/msa")).status == 200
    assert (rig.slots.shed, rig.slots.waited) == (1, 0)


async def test_a_peer_queues_for_its_own_slot_before_the_servers(rig):
    await rig.start(admission_control={"max_in_flight": 1, "max_in_flight_per_peer": 1})
    greedy, polite = await sign_in(rig.url), await sign_in(rig.url)
    for n, token in enumerate([greedy, greedy, greedy, polite]):
        await rig.hold(token, n)
    rig.open_gate(4)
    await until(lambda: len(rig.entered) == 4)
    assert rig.entered == [0, 3, 1, 2]


async def test_one_timer_covers_both_queues(monkeypatch):
    control = {"max_in_flight": 1, "max_in_flight_per_peer": 1, "acquire_timeout": 0.01}
    slots = Slots(config.load(overrides={"admission_control": control}))
    clock = SimpleNamespace(monotonic=lambda: now)
    monkeypatch.setattr("station.admission.slots.time", clock)
    now = 0
    assert slots.take("first")
    second = asyncio.create_task(slots.wait("first"))
    other = asyncio.create_task(slots.wait("other"))
    await asyncio.sleep(0)
    now = 0.009
    slots.release("first")  # The second request moves on to the server's queue.
    await other
    now = 0.01
    with pytest.raises(Refusal) as refusal:
        await asyncio.wait_for(second, 10)
    assert refusal.value.limit == "max_in_flight"


async def test_a_departed_waiter_gives_up_its_place_and_is_no_shed(rig):
    await rig.start(admission_control={"max_in_flight": 1})
    tokens = [await sign_in(rig.url) for _ in range(3)]
    first, leaver, last = [await rig.hold(token, n) for n, token in enumerate(tokens)]
    leaver.close()
    await until(lambda: rig.slots.tracked_peers == 2)
    first.close()  # Work that has begun is never cut, so this one keeps its slot.
    await until(lambda: len(rig.listener.connections) == 1)
    assert rig.entered == [0]
    rig.open_gate(2)
    assert (await last.read()).status == 200
    assert (rig.entered, rig.slots.shed, rig.slots.in_flight) == ([0, 2], 0, 0)
    metrics = await rig.metrics()
    assert metrics['ricochet_requests_total{operation="hold",outcome="error",protocol="none"}'] == 1


async def test_the_bound_is_derived_from_the_pool(rig):
    await rig.start(database={"pool_size": 1}, admission_control={"max_in_flight_per_peer": 0})
    token = await sign_in(rig.url)
    for _ in range(5):
        await rig.hold(token)
    assert (len(rig.entered), rig.slots.waiting) == (4, 1)


async def test_admission_can_be_turned_off_with_a_warning(rig, caplog):
    await rig.start(admission_control={"enabled": False, "max_in_flight": 1})
    assert [record.levelno for record in caplog.records] == [logging.WARNING]
    token = await sign_in(rig.url)
    for _ in range(3):
        await rig.hold(token)
    assert len(rig.entered) == 3
    assert (await rig.ops("/readyz")).json["details"]["admission"] == {"enabled": False}
    assert not any("admission" in name or "in_flight" in name for name in await rig.metrics())


async def test_subscriptions_and_long_polls_hold_no_slot_and_end_with_their_client(rig):
    await rig.start(admission_control={"max_in_flight": 1})
    subscriber, poller, other = [await rig.user() for _ in range(3)]
    assert (await subscriber.ask("/subscribe")).headers["x-accel-buffering"] == "no"
    poller.send("/poll")
    await until(lambda: len(rig.door.parked) == 2)
    assert (await other.ask("/msa")).status == 200
    subscriber.close()
    await until(lambda: rig.streams == 0)
    rig.open_gate()
    assert (await poller.read()).json == {"woken": True}


@pytest.mark.parametrize("seed", range(5))
async def test_nothing_leaks_under_random_cancellation_and_timeouts(seed):
    rng = random.Random(seed)
    control = {"max_in_flight": 3, "max_in_flight_per_peer": 2, "acquire_timeout": 0.004}
    slots, budget = Slots(config.load(overrides={"admission_control": control})), ByteBudget(10)
    inside = []

    async def request(peer, share):
        if not slots.take(peer):
            await slots.wait(peer)
        inside.append(peer)
        try:
            assert len(inside) <= 3 and inside.count(peer) <= 2
            await budget.acquire(share)
            try:
                assert budget.held <= max(10, share)
                await asyncio.sleep(rng.choice([0, 0, 0.001]))
            finally:
                budget.release(share)
        finally:
            inside.remove(peer)
            slots.release(peer)

    tasks = []
    for _ in range(600):
        tasks.append(asyncio.create_task(request(rng.choice("abc"), rng.randint(1, 12))))
        if rng.random() < 0.4:
            rng.choice(tasks[-8:]).cancel()
        if rng.random() < 0.6:
            await asyncio.sleep(0)
    results = await asyncio.gather(*tasks, return_exceptions=True)
    assert {type(result) for result in results} <= {type(None), Refusal, asyncio.CancelledError}
    assert (slots.in_flight, slots.tracked_peers, slots.waiting, budget.held) == (0, 0, 0, 0)
