"""A Station that has grown: a million Commits in 500 Realms, written at random."""

import random
import statistics

from bench import load
from bench.harness import Server, server, text
from station import Client, Key

_PIPELINE = 100


async def run(run):
    key = Key.generate()
    with server() as large, server() as small:
        async with Client(large.url, key) as client, Client(small.url, key) as other:
            realms = [await client.create_realm("Large") for _ in range(run.size(500))]
            few = [await other.create_realm("Small") for _ in realms]
            await fill(large, realms, run.size(1_000_000))
            count, ratios = int(run.floor * run.seconds / 2), []
            for _ in range(3):
                rates = []
                for served, scopes in ((large, realms), (small, few)):
                    requests = await load.mixed(scopes, count)
                    result = await load.drive(served.url, requests, 64, run.seconds)
                    rates.append(result.all_ok().rate)
                ratios.append(rates[0] / rates[1])
            single = await load.commit_rate(run, small.url, few[0])
        note = f"{rates[0]:,.0f}/s; {single.rate:,.0f}/s into one Realm of the new Station"
        name = "Commits/s, against the same load on a new Station"
        run.report(name, statistics.median(ratios), at_least=0.7, note=note)
        run.report("Most memory", large.megabytes("VmHWM"), "MB", under=256)
        large.stop()
        with Server(large.data_dir) as again:
            note = f"{again.disk_bytes() / 1e9:.1f} GB on disk"
            run.report("Restart", again.ready_seconds, "s", under=2, note=note)


async def fill(served, realms, count):
    frame = await load.framer(realms[0].client, "POST", "/_station/events")

    async def request():
        events = [await random.choice(realms).compose(text()) for _ in range(_PIPELINE)]
        return frame({"events": [{"event": event.json} for event in events]})

    def all_committed(status, head, body):
        assert body.count(b'"status":"committed"') == _PIPELINE, body[-300:]

    for _ in range(count // (100 * _PIPELINE)):
        await load.drive(served.url, [await request() for _ in range(100)], 4, check=all_committed)
