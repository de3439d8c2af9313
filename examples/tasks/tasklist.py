"""A shared task list, kept as records in a Realm. terminal.py and window.py are its two faces.

The first person's app runs the Station inside itself, and shows a link. Apps on the same
machine join by that link. Every change goes through the outbox, so none is lost while the
Station is out of reach.
"""

import argparse
import json
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from platformdirs import user_data_path

from station import Refusal, StartupError, Station, Unreachable, Unverified, files
from station.client import BlockingClient, Item, Link, keyfile
from station.client.blocking import Closed

RETRY_SECONDS = 1


class View(NamedTuple):
    """All that a face shows."""

    tasks: list[Item]
    status: str


class TaskList:
    """No method waits for the network. `show` is called with each new View, on another thread."""

    def __init__(self, folder: Path, link: Link | None, show: Callable[[View], None]) -> None:
        self.link: str | None = None  # For others to join by, if the Station is ours.
        self.view = View([], "")
        self._show = show
        self._stale, self._closing = threading.Event(), threading.Event()
        self._threads = [threading.Thread(target=job) for job in (self._follow, self._keep_up)]
        with ExitStack() as opened:
            self._open(folder, link, opened)
            self._opened = opened.pop_all()
        for thread in self._threads:
            thread.start()

    def _open(self, folder: Path, link: Link | None, opened: ExitStack) -> None:
        key = keyfile.load_or_create(folder / "me.key")
        path = folder / "list.json"
        kept = json.loads(path.read_bytes()) if path.exists() else {}
        if link and not kept:
            kept = {"url": link.url, "station_id": link.station_id, "realm_id": link.realm_id}
        hosting = not kept or (folder / "station").exists()
        if hosting:  # On the same port as last time, which the others know.
            listen = kept["url"].removeprefix("http://") if kept else "127.0.0.1:0"
            station = opened.enter_context(Station.background(folder / "station", listen=listen))
            kept |= {"url": station.url, "station_id": station.service_id}
        # Few retries: the app should say at once that it is offline, and it tries again itself.
        pin = kept["station_id"]
        client = BlockingClient(kept["url"], key, station_id=pin, offline=True, retries=1)
        self._client = opened.enter_context(client)
        if not path.exists():
            if hosting:
                kept["realm_id"] = client.create_realm("Tasks").id
            else:
                self._join(link)
            files.write_file(path, json.dumps(kept).encode())
        self._outbox = client.outbox(folder / "outbox")
        self._realm = self._outbox.realm(kept["realm_id"])
        if hosting:
            self.link = str(self._realm.members.link())

    def _join(self, link: Link) -> None:
        if not self._client.realms():
            self._client.knock(link)
        while all(found.membership == "knock" for found in self._client.realms()):
            self._closing.wait(RETRY_SECONDS / 10)

    def close(self) -> None:
        self._closing.set()
        self._stale.set()
        self._opened.close()
        for thread in self._threads:
            thread.join()

    def add(self, title: str) -> None:
        record = {"morph_kind": "task", "schema_refs": ["task"], "fields": {"title": title}}
        self._queue(self._realm.sign_object("morph", **record))

    def toggle(self, task: Item) -> None:
        patch = {"fields.done": not task.fields.get("done")}
        self._queue(self._realm.sign("ak.morph.update", {"target_ref": task.id, "patch": patch}))

    def remove(self, task: Item) -> None:
        self._queue(self._realm.sign("ak.morph.archive", {"target_ref": task.id}))

    def _queue(self, event) -> None:
        self._outbox.add(event)
        self._stale.set()

    def _follow(self) -> None:
        """Any Commit, whoever made it, is a reason to look again."""
        while not self._closing.is_set():
            with suppress(Unreachable, Refusal, Unverified, Closed):  # `_keep_up` reports these.
                head = self._realm.head()
                self._stale.set()
                for _ in self._realm.subscribe(after=head):
                    self._stale.set()
            self._stale.set()
            self._closing.wait(RETRY_SECONDS)

    def _keep_up(self) -> None:
        pause = None
        while not self._closing.is_set():
            self._stale.wait(pause)
            self._stale.clear()
            try:
                view, pause = self._sync(), None
            except Closed:
                return
            except (Unreachable, Refusal, Unverified) as error:
                cause = "Offline" if isinstance(error, Unreachable) else error
                view, pause = View(self.view.tasks, f"{cause}. Changes wait here."), RETRY_SECONDS
            if view != self.view:
                self.view = view
                self._show(view)

    def _sync(self) -> View:
        flushed = self._outbox.flush()
        if flushed.stopped_by:
            raise flushed.stopped_by
        if self.link:  # Only someone with the link can knock.
            for knocker in self._realm.members.all("knock"):
                self._realm.members.admit(knocker)
        status = "Up to date."
        for conflict in self._outbox.refused():
            status = f"A change was refused: {conflict.refusal.detail}"
            self._outbox.dismiss(conflict)
        return View(self._realm.records.find("task", order_by="created_at"), status)


@contextmanager
def from_arguments(description: str, show: Callable[[View], None]) -> Iterator[TaskList]:
    """The list that the command line names, open until the block ends or Ctrl-C."""
    parser = argparse.ArgumentParser(description=description)
    usual = user_data_path("station-tasks", appauthor=False)
    parser.add_argument("folder", type=Path, nargs="?", default=usual, help="where to keep it all")
    parser.add_argument("--join", type=Link.parse, metavar="LINK", help="join another's list")
    options = parser.parse_args()
    try:
        tasks = TaskList(options.folder, options.join, show)
    except (StartupError, Unreachable, Refusal, Unverified) as error:
        raise SystemExit(str(error)) from None
    with closing(tasks), suppress(KeyboardInterrupt):
        yield tasks
