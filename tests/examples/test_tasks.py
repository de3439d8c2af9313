"""examples/tasks: two people's apps, each in a process of its own."""

import shutil
import sys
from contextlib import ExitStack
from subprocess import PIPE, Popen, run

import pytest

from tests.support.process import ROOT, environment

FOLDER = ROOT / "examples" / "tasks"


class Terminal(Popen):
    def __init__(self, *args):
        command = [sys.executable, FOLDER / "terminal.py", *args]
        env = environment(PYTHONUTF8=1)
        super().__init__(command, env=env, stdin=PIPE, stdout=PIPE, encoding="utf-8")

    def type(self, line):
        print(line, file=self.stdin, flush=True)

    def shows(self, text):
        line = next((line for line in self.stdout if text in line), None)
        assert line, f"it ended without showing {text!r}"
        return line

    def link(self):
        return self.shows("--join").split()[-1]

    def quit(self):
        self.communicate()
        assert self.returncode == 0


@pytest.fixture
def terminal(tmp_path):
    with ExitStack() as stack:

        def start(name, *args):
            app = stack.enter_context(Terminal(tmp_path / name, *args))
            stack.callback(app.kill)
            return app

        yield start


def test_two_lists_stay_in_step_through_an_outage(terminal):
    host = terminal("host")
    guest = terminal("guest", "--join", host.link())
    host.type("Buy milk")
    guest.shows("1 [ ] Buy milk")
    guest.type("1")
    host.shows("1 [x] Buy milk")

    host.quit()
    guest.type("Call Zoë")
    guest.shows("Offline")
    guest.quit()

    guest = terminal("guest")
    guest.shows("Offline")
    host = terminal("host")
    host.shows("2 [ ] Call Zoë")
    host.type("-1")
    guest.shows("1 [ ] Call Zoë")


@pytest.fixture
def display():
    pytest.importorskip("tkinter")
    if not shutil.which("Xvfb"):
        pytest.skip("needs Xvfb")
    with Popen(["Xvfb", "-displayfd", "1", "-nolisten", "tcp"], stdout=PIPE, text=True) as server:
        yield f":{server.stdout.readline().strip()}"
        server.terminate()


# In a process of its own, since Xlib ends any process whose display goes away.
DRIVER = """
import pathlib, queue, sys, time
from station.client import Link
from tasklist import TaskList
from window import Window

def wait_for(rows):
    while [window.rows.item(row, "text") for row in window.rows.get_children()] != rows:
        window.update()
        time.sleep(0.01)

views = queue.SimpleQueue()
tasks = TaskList(pathlib.Path(sys.argv[1]), Link.parse(sys.argv[2]), views.put)
window = Window(tasks, views)
wait_for(["☐  Buy milk"])
window.entry.insert(0, "Pay {rent")
window.add()
window.rows.selection_set(window.rows.get_children()[0])
window.on_selected(tasks.toggle)
wait_for(["☑  Buy milk", "☐  Pay {rent"])
tasks.close()
"""


def test_the_window_shares_a_list_with_a_terminal(display, terminal, tmp_path):
    host = terminal("host")
    command = [sys.executable, "-c", DRIVER, tmp_path / "guest", host.link()]
    host.type("Buy milk")
    run(command, cwd=FOLDER, env=environment(DISPLAY=display), check=True, timeout=100)
    host.shows("1 [x] Buy milk")
