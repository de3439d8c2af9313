"""The console and the browser example, in a real Chromium."""

import asyncio
import re
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
import pytest_asyncio

from station import Client, Key, Station
from tests.support import refused
from tests.support.process import ROOT

playwright = pytest.importorskip("playwright.async_api")
expect = playwright.expect
expect.set_options(timeout=30_000)

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
MARKUP = '<img src=x onerror="document.title=1"></b><script>document.title=2</script>'
SECRET = "for members only"

pytestmark = [
    pytest.mark.skipif(not CHROMIUM, reason="needs chromium"),
    pytest.mark.asyncio(loop_scope="module"),
]


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser():
    async with playwright.async_playwright() as tools:
        browser = await tools.chromium.launch(executable_path=CHROMIUM, args=FLAGS)
        yield browser
        await browser.close()


@pytest_asyncio.fixture(loop_scope="module")
async def page(browser):
    async with await browser.new_page() as page:
        yield page


@pytest.fixture
def site():
    """The origin that serves the example."""
    handler = partial(SimpleHTTPRequestHandler, directory=ROOT / "examples" / "browser")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


async def test_the_console_shows_a_station_at_work_and_nothing_that_was_said(page, tmp_path):
    complaints, asked = [], []
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", complaints.append)
    page.on("request", lambda request: asked.append(request.url))
    station = Station(tmp_path, listen="127.0.0.1:0", ops_listen="127.0.0.1:0")
    async with station, Client(station.url, Key.generate()) as client:
        realm = await client.create_realm(MARKUP)
        await realm.send(SECRET * 1000)
        for number in range(8):
            await client.create_realm(f"Été {number} " + "w" * 100)
        with refused("schema_violation") as caught:
            await realm.send("hello", **{SECRET: 1})
        assert SECRET in caught.value.detail

        await page.goto(station.ops_url)
        rows = page.locator("#realms .row")
        await expect(rows).to_have_count(8)
        await expect(rows.first.locator("bdi")).to_have_text(MARKUP)
        await expect(rows.first).to_contain_text("message_revision")
        await expect(page.locator("#owners")).to_contain_text("9 Realms")
        await expect(page.locator("#refusals")).to_contain_text("422 schema_violation")
        commit_rate = page.locator("#throughput .figure").first
        while await commit_rate.inner_text() in ("–", "0"):
            await realm.send(SECRET)
        assert SECRET not in await page.content()
        assert await page.title() == "Station"

        await page.set_viewport_size({"width": 360, "height": 740})
        assert await page.evaluate("() => document.documentElement.scrollWidth") <= 360
        await page.click("#next")
        await expect(rows).to_have_count(1)
        await page.fill("#search", "éTÉ 3")
        await expect(rows).to_contain_text(["Été 3"])
        assert complaints == []
        assert all(url.startswith(station.ops_url) for url in asked)
    await expect(page.locator("#state")).to_contain_text("No answer")


async def test_the_console_shows_a_mirror_fall_behind(page, tmp_path):
    key = Key.generate()
    local = {"listen": "127.0.0.1:0", "ops_listen": "127.0.0.1:0"}
    source = Station(tmp_path / "a", overrides={"access": {"peers": [{"id": key.did}]}}, **local)
    async with source, Client(source.url, Key.generate()) as client:
        realm = await client.create_realm(MARKUP)
        peers = {"access": {"peers": [{"id": source.service_id, "url": source.url}]}}
        async with Station(tmp_path / "b", seed=key.seed, overrides=peers, **local) as mirror:
            await mirror.authority.mirrors.follow(realm.id, source.service_id)
            for station in (mirror, source):
                while not any(lag.level for lag in await station.authority.mirrors.lag()):
                    await asyncio.sleep(0.01)
            await page.goto(mirror.ops_url)
            await expect(page.locator("#mirrors .badge")).to_have_text("caught up")
            await expect(page.locator("#realms .badge")).to_have_text("mirror")
        for text in "abc":
            await realm.send(text)
        await page.goto(source.ops_url)
        await expect(page.locator("#mirrors .badge")).to_have_text("3 behind")
        await expect(page.locator("#mirrors bdi")).to_have_text(MARKUP)


async def test_the_console_plots_shedding_and_groups_its_causes(page, make_ephemeral_station):
    peer = make_ephemeral_station(ops_listen="127.0.0.1:0")
    peer.inject("rate_limited", count=10**6)
    await page.goto(peer.ops_url)
    async with Client(peer.url, Key.generate(), retries=0) as client:
        for _ in range(2):
            with refused("rate_limited"):
                await client.realms()
        while await page.locator("#shedding .figure").first.inner_text() in ("–", "0"):
            with refused("rate_limited"):
                await client.realms()
    causes = page.locator("#refusals .row")
    await expect(causes).to_have_text([re.compile(r"429 rate_limited\d+ times")])


async def test_a_hidden_console_asks_for_nothing(page, make_ephemeral_station):
    peer = make_ephemeral_station(ops_listen="127.0.0.1:0")
    await page.clock.install()
    await page.goto(peer.ops_url)
    await expect(page.locator("#realms")).to_contain_text("No Realms yet")
    await page.evaluate("""() => {
        Object.defineProperty(document, "hidden", {value: true, configurable: true});
        window.asked = 0;
        window.fetch = () => new Promise(() => asked++);
    }""")
    await page.clock.run_for(60_000)
    assert await page.evaluate("() => asked") == 0
    await page.evaluate("""() => {
        delete document.hidden;
        document.dispatchEvent(new Event("visibilitychange"));
    }""")
    await page.clock.run_for(10)
    assert await page.evaluate("() => asked") == 2


async def test_a_page_of_a_listed_origin_commits_and_no_other(page, site, make_ephemeral_station):
    peer = make_ephemeral_station(overrides={"server": {"cors_origins": [site]}})
    await page.goto(f"{site}/?station={peer.url}")
    await page.fill("input", "cafe\u0301 😀 " + MARKUP)
    await page.click("button")
    await expect(page.locator("li")).to_have_text(["café 😀 " + MARKUP])

    peer.inject("rate_limited")
    await page.fill("input", "again")
    await page.click("button")
    await expect(page.get_by_role("status")).to_contain_text("a test asked for this fault")

    await page.goto(f"{site}/?station={make_ephemeral_station().url}")
    await expect(page.get_by_role("status")).to_contain_text("in its cors_origins?")
