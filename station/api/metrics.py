"""The Station's plain counters in Prometheus's format, read at the moment of a scrape."""

import asyncio
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4
from prometheus_client.registry import Collector

from station.api.door import Door
from station.api.meter import DURATION_BOUNDS
from station.api.operation import Reply
from station.wire.refusal import Refusal

_LABELS = ("protocol", "operation", "outcome")


async def scrape(door: Door) -> Reply:
    sampled: Mapping[str, float] = {}
    # The counters matter most when the database is in trouble.
    with suppress(TimeoutError, Refusal):
        async with asyncio.timeout(door.settings.ops.check_timeout):
            sampled = await door.authority.gauges()
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    registry.register(_Reading(door, sampled))
    return Reply(generate_latest(registry), content_type=CONTENT_TYPE_PLAIN_0_0_4)


@dataclass(eq=False)
class _Reading(Collector):
    door: Door
    sampled: Mapping[str, float]

    def collect(self) -> Iterator[Metric]:
        yield from _requests(self.door)
        for name, about, value in _numbers(self.door):
            yield _family(name)(name, about, value=value)
        yield from _sampled(self.sampled)


def _family(name: str) -> type[CounterMetricFamily | GaugeMetricFamily]:
    return CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily


def _requests(door: Door) -> Iterator[Metric]:
    total = CounterMetricFamily("ricochet_requests_total", "Requests.", labels=_LABELS)
    duration = HistogramMetricFamily(
        "ricochet_request_duration_seconds", "Time until the answer began.", labels=_LABELS
    )
    bounds = [*(str(float(bound)) for bound in DURATION_BOUNDS), "+Inf"]
    for labels, series in door.meter.series.items():
        total.add_metric(labels, sum(series.counts))
        counts = list(zip(bounds, accumulate(series.counts), strict=True))
        duration.add_metric(labels, counts, series.seconds)
    yield from (total, duration)


def _numbers(door: Door) -> Iterator[tuple[str, str, float]]:
    slots, listener, bodies = door.slots, door.listener, door.bodies
    if slots.enabled:
        yield "ricochet_requests_in_flight", "Slots held.", slots.in_flight
        yield "ricochet_admission_max_in_flight", "Server slots.", slots.bound
        yield "ricochet_admission_waited_total", "Waits for a server slot.", slots.waited
        yield "ricochet_admission_shed_total", "Waits that timed out.", slots.shed
        yield "ricochet_admission_admitted_total", "Requests given a slot.", slots.admitted
        yield "ricochet_admission_tracked_peers", "Peers with or awaiting one.", slots.tracked_peers
        yield "station_admission_waiting", "Requests waiting for a slot.", slots.waiting
    yield "station_connections", "Open connections.", len(listener.connections)
    yield "station_connections_max", "The effective connection cap.", listener.cap
    yield "station_connections_refused_total", "Turned away at a cap.", listener.refused
    yield "station_connections_trimmed_total", "Closed while idle, near the cap.", listener.trimmed
    yield "station_connections_stalled_total", "Dropped for moving no bytes.", listener.stalled
    yield "station_parked_requests", "Subscriptions and long polls.", len(door.parked)
    held = bodies.incoming.held + bodies.middling.held + bodies.outgoing.held
    yield "station_body_memory_bytes", "Large bodies in memory.", held
    yield "station_body_spool_bytes", "Large bodies on disk.", bodies.spooled
    yield (
        "station_bucket_peers",
        "Keys that buckets remember.",
        sum(map(len, door.buckets.values())),
    )


def _sampled(values: Mapping[str, float]) -> Iterator[Metric]:
    """The authority's figures, each named in full as `name` or `name{label="value"}`."""
    families: dict[str, Metric] = {}
    for key, value in values.items():
        name, _, label = key.removesuffix('"}').partition("{")
        if name not in families:
            families[name] = _family(name)(name, name.partition("_")[2].replace("_", " "))
        label_name, _, label_value = label.partition('="')
        families[name].add_sample(name, {label_name: label_value} if label else {}, value)
    yield from families.values()
