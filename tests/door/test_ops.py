"""The ops listener, and draining."""

import asyncio

import pytest
from prometheus_client.parser import text_string_to_metric_families

from station.api.ops import go_duration
from tests.door.rig import sign_in, until

OFF = {"rate": -1, "burst": 0, "enabled": False, "per": "1m0s"}


async def test_limits_reports_the_defaults(rig):
    report = (await (await rig.start()).ops("/ops/limits")).json
    assert report["admission"] == {
        "enabled": True,
        "maxInFlight": 100,
        "maxInFlightDerivedFromPoolSize": True,
        "databasePoolSize": 25,
        "maxInFlightPerPeer": 64,
        "acquireTimeout": "5s",
    }
    names = ["msa", "msa_batch", "maa", "mma", "mta", "sda", "sfa", "sca"]
    protocols = dict.fromkeys(names, {"requests": OFF, "read": OFF, "write": OFF})  # noqa: RUF024
    assert report["rateLimits"] == {"window": "1m0s", "enabledProtocols": 0, "protocols": protocols}
    assert report["storage"] == {
        "maxStorageBytes": 10 << 30,
        "maxMessagesPerMailbox": 1000,
        "maxMailboxes": 100_000,
        "retentionPolicy": "720h0m0s",
    }


async def test_limits_reports_what_was_set(rig):
    await rig.start(
        admission_control={"max_in_flight": 7},
        rate_limiting={"protocols": {"sda": {"read": {"rate": 5}, "write": {"rate": 2}}}},
        limits={"event_bytes": 4096},
    )
    report = (await rig.ops("/ops/limits")).json
    assert report["admission"]["maxInFlight"] == 7
    assert not report["admission"]["maxInFlightDerivedFromPoolSize"]
    assert report["rateLimits"]["enabledProtocols"] == 1
    assert report["rateLimits"]["protocols"]["sda"]["read"] == OFF | {"rate": 5, "enabled": True}
    assert report["settings"]["limits"]["event_bytes"] == 4096


def test_durations_are_spelt_as_go_does():
    spelt = [go_duration(seconds) for seconds in (0, 0.1, 1.5, 90, 3600)]
    assert spelt == ["0s", "100ms", "1.5s", "1m30s", "1h0m0s"]


@pytest.mark.parametrize("fault", ["disk I/O error", "hung"])
async def test_readiness_follows_the_database_and_health_does_not(rig, fault):
    await rig.start(ops={"check_timeout": 0.05})
    assert (await rig.ops("/readyz")).json["checks"] == {"database": {"ok": True}}
    rig.fault = fault
    answer = await rig.ops("/readyz")
    assert (answer.status, answer.json["ready"], "draining" in answer.json) == (503, False, False)
    assert answer.json["checks"]["database"]["error"] in (fault, "no answer within 50ms")
    assert (await rig.ops("/healthz")).json["status"] == "ok"


async def test_metrics_parse_and_never_name_a_peer(rig):
    user = await (await rig.start()).user()
    for path in ("/sfa.read", "/sfa.read", "/nowhere", "/fail"):
        await user.ask(path)
    text = (await rig.ops("/metrics")).body.decode()
    assert "z6Mk" not in text and len(list(text_string_to_metric_families(text))) > 10
    metrics = await rig.metrics()
    for labels, count in (
        ('operation="echo",outcome="ok",protocol="sfa"', 2),
        ('operation="unrouted",outcome="client_error",protocol="none"', 1),
        ('operation="fail",outcome="server_error",protocol="none"', 1),
    ):
        assert metrics[f"ricochet_requests_total{{{labels}}}"] == count
        assert metrics[f'ricochet_request_duration_seconds_bucket{{le="10.0",{labels}}}'] == count
    assert metrics["ricochet_admission_max_in_flight"] == 100
    assert metrics['ricochet_mailbox_depth{bucket="10"}'] == 2


async def test_only_the_latest_refusals_are_kept_and_without_their_text(rig):
    user = await (await rig.start(ops={"recent_refusals": 2})).user()
    for path in ("/fail", "/nowhere", "/query?private=1"):
        await user.ask(path)
    answer = await rig.ops("/ops/refusals")
    assert [row["code"] for row in answer.json] == ["schema_violation", "unrecognized_endpoint"]
    assert b"private" not in answer.body


async def test_ops_is_read_only_and_for_the_operator_alone(rig):
    await rig.start(server={"public_urls": ["https://a.example"], "trusted_proxies": ["127.0.0.1"]})
    for headers in ({"Host": "b.example"}, {"Host": "a.example"}, {"X-Forwarded-For": "192.0.2.1"}):
        assert (await rig.ops("/ops/limits", headers=headers)).status == 403
    assert (await rig.ops("/ops/limits", method="POST")).status == 405
    assert (await (await rig.user()).ask("/ops/limits")).status == 404


async def test_draining_turns_unready_then_refuses_then_waits(rig):
    await rig.start(ops={"drain_delay": 0.4, "shutdown_timeout": 60})
    user, subscriber, poller = [await rig.user() for _ in range(3)]
    held = await rig.hold(user.token)
    await subscriber.ask("/subscribe")
    poller.send("/poll")
    await until(lambda: len(rig.door.parked) == 2)
    closing = asyncio.create_task(rig.door.close())
    assert (await user.ask("/msa")).status == 200
    answer = await rig.ops("/readyz")
    assert (answer.status, answer.json["draining"]) == (503, True)
    assert (await poller.read()).json == {"woken": False}
    await subscriber.reader.readuntil(b"0\r\n\r\n")
    refused = await user.ask("/msa")
    assert refused.status == 503 and refused.json["retry_after_ms"]
    assert not closing.done()
    rig.open_gate()
    assert (await held.read()).status == 200
    await asyncio.wait_for(closing, 20)


async def test_shutdown_gives_up_on_what_does_not_finish(rig):
    await rig.start(ops={"shutdown_timeout": 0.05})
    token = await sign_in(rig.url)
    held, departed = await rig.hold(token), await rig.hold(token)
    departed.close()
    await until(lambda: len(rig.listener.connections) == 1)
    await asyncio.wait_for(rig.door.close(), 20)
    assert (await held.ended(), rig.slots.in_flight) == (b"", 0)
