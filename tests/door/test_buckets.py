"""Token buckets, by key and by address."""

import asyncio

import pytest

from station import Key
from station.admission.buckets import Bucket
from tests.door.rig import BUCKETS, SESSIONS


def limited(name, window="1h", **bucket):
    family, _, kind = name.partition(".")
    return {"window": window, "protocols": {family: {kind or "requests": bucket}}}


@pytest.mark.parametrize("name", BUCKETS)
async def test_each_bucket_bites_alone(rig, name):
    await rig.start(rate_limiting=limited(name, rate=1, burst=2))
    user, other = await rig.user(), await rig.user()
    for path in BUCKETS * 2:
        assert (await user.ask(f"/{path}")).status == 200
    admitted = rig.slots.admitted
    status, code, limit = (await user.ask(f"/{name}")).problem
    assert (status, code, limit.removesuffix(".requests")) == (429, "rate_limited", name)
    assert rig.slots.admitted == admitted
    assert [(await user.ask(f"/{path}")).status for path in BUCKETS].count(429) == 1
    assert (await other.ask(f"/{name}")).status == 200
    metrics = await rig.metrics()
    labels = f'{{operation="echo",outcome="rate_limited",protocol="{name.split(".")[0]}"}}'
    assert metrics["ricochet_requests_total" + labels] == 2
    assert not any("overloaded" in name for name in metrics)


@pytest.mark.parametrize(
    ("bucket", "served"),
    [({"rate": 3}, 3), ({"rate": 3, "burst": 1}, 1), ({"rate": -1}, 6), ({"rate": 0}, 6)],
)
async def test_rate_and_burst_rules(rig, bucket, served):
    await rig.start(rate_limiting=limited("msa", **bucket))
    user = await rig.user()
    assert [(await user.ask("/msa")).status for _ in range(6)].count(200) == served


async def test_waiting_out_the_hint_is_enough(rig):
    await rig.start(rate_limiting=limited("msa", "150ms", rate=1))
    user = await rig.user()
    while (answer := await user.ask("/msa")).status == 200:
        pass
    assert 1 <= answer.json["retry_after_ms"] <= 151
    await asyncio.sleep(answer.json["retry_after_ms"] / 1000)
    assert (await user.ask("/msa")).status == 200


async def test_a_bucket_belongs_to_the_key_and_not_the_session(rig):
    await rig.start(rate_limiting=limited("msa", rate=1))
    key = Key.generate()
    assert [(await (await rig.user(key)).ask("/msa")).status for _ in range(2)] == [200, 429]


async def test_a_cost_is_taken_whole_and_one_that_can_never_fit_is_permanent(rig):
    await rig.start(rate_limiting={"max_requests_per_window": 5, "window_minutes": 60})
    user = await rig.user()
    assert (await user.ask("/charge?n=11")).problem == (413, "limit_exceeded", "mta.requests")
    assert [(await user.ask(f"/charge?n={n}")).status for n in (7, 4, 3)] == [204, 429, 204]


async def test_a_shed_request_has_spent_its_token(rig):
    await rig.start(
        rate_limiting=limited("msa", rate=1),
        admission_control={"max_in_flight": 1, "acquire_timeout": 0.02},
    )
    user = await rig.user()
    await rig.hold(user.token)
    assert [(await user.ask("/msa")).status for _ in range(2)] == [503, 429]


async def test_requests_without_a_session_are_bounded_by_address(rig):
    await rig.start(
        server={"trusted_proxies": ["127.0.0.1"]}, admission_control={"anonymous_per_second": 1}
    )
    user, stranger = await rig.user(), await rig.line()

    async def answers(line, path, address, **options):
        for _ in range(20):
            line.send(path, headers={"X-Forwarded-For": address}, **options)
        return {(await line.read()).status for _ in range(20)}

    assert await answers(stranger, SESSIONS, "192.0.2.1", method="POST") == {401, 429}
    assert await answers(stranger, "/msa", "192.0.2.2") == {401, 429}
    assert await answers(stranger, "/_arkret/describe", "192.0.2.3") == {200, 429}
    assert await answers(user, "/msa", "192.0.2.1") == {200}
    assert await answers(stranger, SESSIONS, None, method="POST") == {401}


def test_rotating_identities_do_not_grow_the_table_or_free_a_heavy_user():
    bucket = Bucket("msa.requests", rate=5, burst=0, window=3600, max_peers=100)
    bucket.charge("heavy", 5)
    for n in range(5000):
        bucket.charge(f"peer {n}")
        assert len(bucket) <= 100
    with pytest.raises(Exception, match="rate_limited"):
        bucket.charge("heavy")


def test_peers_whose_buckets_have_refilled_are_forgotten():
    bucket = Bucket("msa.requests", rate=10**9, burst=0, window=1, max_peers=10**6)
    for n in range(5000):
        bucket.charge(f"peer {n}")
    assert len(bucket) < 1100


async def test_describe_publishes_the_budgets(rig):
    await rig.start(rate_limiting=limited("sfa.read", rate=7), limits={"scan_page_commits": 5})
    described = (await (await rig.line()).ask("/_arkret/describe")).json
    assert described["rate_limit_policy"] == {
        "window_ms": 3_600_000,
        "buckets": {"sfa.read": {"rate": 7, "burst": 7}},
    }
    assert described["x_page_budgets"]["scan"]["items"] == 5
    assert described["limits"]["scan_page_commits"] == 5
    assert described["limits"]["counter_max"] == 2**53 - 1
