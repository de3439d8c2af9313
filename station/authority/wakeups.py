"""Blind wake-ups: telling a gateway that a device has something to fetch, and nothing else.

A durable transaction only leaves a note of what it touched. A task of its own works out whom that
concerns and posts to their gateways, so no write ever waits for either.
"""

import asyncio
import logging
import random
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

import aiohttp

from station import trust
from station.admission.floodlog import FloodLog
from station.authority.core import Core
from station.realm import messages, standing
from station.store import push
from station.store.mail import Address
from station.store.push import Target
from station.store.realms import Tables
from station.store.writer import Durable
from station.wire.canonical import dumps
from station.wire.refusal import Refusal
from station.wire.schema import principal_of

log = logging.getLogger(__name__)

_ROUND_SECONDS = 0.1  # What happens within this of the last round shares one wake-up a target.


@dataclass(slots=True)
class _Talk:
    """The new messages of one stream."""

    authors: set[str] = field(default_factory=set)
    mentioned: set[str] = field(default_factory=set)


@dataclass(slots=True)
class _News:
    mailed: set[Address] = field(default_factory=set)
    # By Realm, and then by stream.
    talks: defaultdict[str, defaultdict[str, _Talk]] = field(
        default_factory=lambda: defaultdict(lambda: defaultdict(_Talk))
    )

    def __bool__(self) -> bool:
        return bool(self.mailed or self.talks)


class Wakeups:
    def __init__(self, core: Core) -> None:
        settings = core.settings
        self._core = core
        self._gateways = frozenset(settings.access.push_gateways)
        self._performance = settings.performance
        self._failures = FloodLog(log, "push failed", settings.ops.log_summary_interval)
        self._news = _News()
        self._noted = asyncio.Event()
        self._in_flight = 0
        self._counts = Counter({"sent": 0, "failed": 0, "dropped": 0})
        self._had_targets = True  # When the Station started, until that is known.
        self.registered = False  # Since then. With neither, no notes are taken.
        core.gauges.append(self._gauges)
        if self._gateways:
            core.sequencer.listeners.append(self._note)
            core.spawn(self._serve())

    def _note(self, durable: Durable) -> None:
        if not (self._had_targets or self.registered):
            return
        news = self._news
        news.mailed |= self._core.store.writer.txn.mailed
        for landed in durable.landed:
            for record in landed.records:
                event = record.write.event
                if event.kind == messages.CREATE:
                    talk = news.talks[event.realm_id][event.stream]
                    talk.authors.add(event.principal)
                    talk.mentioned.update(map(principal_of, event.payload.get("mentions", ())))
        if news:
            self._noted.set()

    async def _serve(self) -> None:
        core = self._core
        with suppress(Refusal):
            self._had_targets = await core.read(push.any_targets)
        http = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(
                limit=self._performance.worker_threads, ssl=trust.for_urls(*self._gateways)
            ),
            timeout=aiohttp.ClientTimeout(total=self._performance.push_timeout),
            headers={"Content-Type": "application/json", "User-Agent": "station"},
            cookie_jar=aiohttp.DummyCookieJar(),
        )
        async with http:
            while await self._noted.wait():
                self._noted.clear()
                news, self._news = self._news, _News()
                try:
                    self._dispatch(http, await core.read(partial(_resolve, news, core.clock.now())))
                except Refusal as refusal:
                    self._failures.report("%s", refusal)
                except Exception as error:
                    self._failures.report("finding whom to wake", error=error)
                await asyncio.sleep(_ROUND_SECONDS)

    def _dispatch(self, http: aiohttp.ClientSession, kinds: dict[Target, str]) -> None:
        # A gateway that was listed when the device registered may have been struck off since.
        targets = [target for target in kinds if target.gateway in self._gateways]
        free = min(self._performance.worker_threads - self._in_flight, len(targets))
        self._counts["dropped"] += len(targets) - free
        self._in_flight += free
        for target in random.sample(targets, free):  # So that it isn't always the same who lose.
            self._core.spawn(self._post(http, target, kinds[target]))

    async def _post(self, http: aiohttp.ClientSession, target: Target, kind: str) -> None:
        body = dumps({"push_target_id": target.target_id, "wakeup_kind": kind})
        try:
            async with http.post(target.gateway, data=body, allow_redirects=False) as response:
                failure = None if 200 <= response.status < 300 else f"status {response.status}"
        except (aiohttp.ClientError, OSError, ValueError) as error:
            failure = type(error).__name__
        finally:
            self._in_flight -= 1
        self._counts["failed" if failure else "sent"] += 1
        if failure:
            self._failures.report("%s: %s", target.gateway, failure)

    def _gauges(self, _: Tables) -> dict[str, float]:
        totals = {f"station_push_{name}_total": count for name, count in self._counts.items()}
        return {**totals, "station_push_in_flight": self._in_flight}


def _resolve(news: _News, now: int, tables: Tables) -> dict[Target, str]:
    """Each target that the news concerns, with its kind of wake-up."""
    kinds = {
        target: "message"
        for address in news.mailed
        for target in push.of_device(tables, address, now)
    }
    for realm_id, talks in news.talks.items():
        for target, mentioned in _listeners(tables, realm_id, talks, now):
            kinds[target] = "mention" if mentioned else kinds.get(target, "message")
    return kinds


def _listeners(
    tables: Tables, realm_id: str, talks: dict[str, _Talk], now: int
) -> Iterable[tuple[Target, bool]]:
    """The targets of those who may read what someone else has said, and if it mentions them."""
    if (realm := tables.realm(realm_id)) is None:
        return
    for target in push.of_realm(tables, realm.header.num, now):
        reader = target.principal
        for stream, talk in talks.items():
            if talk.authors != {reader} and standing.is_in(realm, reader, stream):
                yield target, reader in talk.mentioned
