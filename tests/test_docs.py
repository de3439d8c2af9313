"""The examples in the README and the manual work as they are written.

A page's `python` blocks run in order, in an empty folder, with top-level await. They are given a
`station`, its user `client`, that user's `realm`, and a second user, `guest`. A fragment that
cannot run is fenced as `py`.

Every `station` command line on any page must name real commands and options. On the pages in
`PLAYED` the `console` blocks are run as well, and must print what they show, where "…" stands for
any text.
"""

import ast
import asyncio
import inspect
import os
import re
import shlex
import shutil
import subprocess
from contextlib import AsyncExitStack

import click
import pytest

from station import Client, Key, Station
from station.cli import main
from tests.support.process import COMMAND, ROOT, environment

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PLAYED = ["getting-started.md"]


def blocks(page, language):
    """Each block fenced as `language`, with the number of lines above it."""
    text = page.read_text("utf-8")
    fenced = re.finditer(rf"^```{language}\n(.*?)^```$", text, re.MULTILINE | re.DOTALL)
    return [(text.count("\n", 0, found.start(1)), found[1]) for found in fenced]


def pages_with(language):
    pages = [page for page in PAGES if blocks(page, language)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@pytest.fixture
def running(tmp_path, monkeypatch):
    """On a thread of its own, so that an example may block."""
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    with Station.background(tmp_path / "data", listen="127.0.0.1:0") as station:
        yield station


@pages_with("python")
def test_python_examples_run(page, running):
    with asyncio.Runner() as runner:
        opened = AsyncExitStack()
        try:
            names = {"__name__": "__main__", "station": running}
            for user in ("client", "guest"):
                client = Client(running.url, Key.generate())
                names[user] = runner.run(opened.enter_async_context(client))
            names["realm"] = runner.run(names["client"].create_realm("Notes"))
            for above, source in blocks(page, "python"):
                code = compile("\n" * above + source, page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
                if inspect.iscoroutine(result := eval(code, names)):
                    runner.run(result)
        finally:
            runner.run(opened.aclose())


@pages_with("(?:console|sh)")
def test_command_lines_name_real_commands_and_options(page):
    for _, block in blocks(page, "(?:console|sh)"):
        for line in re.findall(r"^(?:\$ (?:.*[ (])?)?station ([a-z].*)", block, re.MULTILINE):
            words = shlex.split(re.split(r" [|>&#<\\]|\)", line)[0])
            command = main
            while isinstance(command, click.Group) and words and not words[0].startswith("-"):
                command = command.get_command(click.Context(command), words.pop(0))
                assert command, f"no such command: station {line}"
            known = {"--help", *(name for param in command.params for name in param.opts)}
            used = {word.partition("=")[0] for word in words if word.startswith("--")}
            assert used <= known, f"no such option: station {line}"


@pytest.mark.skipif(os.name == "nt" or not shutil.which("sh"), reason="needs a POSIX shell")
@pytest.mark.parametrize("page", [p for p in PAGES if p.name in PLAYED], ids=lambda page: page.name)
def test_console_examples_print_what_they_show(page, running, tmp_path):
    steps = [
        step.partition("\n")[::2]
        for _, block in blocks(page, "console")
        for step in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]
        if not step.startswith("station serve")  # One is running already.
    ]
    script = ["set -e", f'station() {{ {shlex.join(COMMAND)} "$@"; }}']
    script += (f"{command}\nprintf '\\f'" for command, _ in steps)
    env = environment(
        STATION_URL=running.url, STATION_HOME=tmp_path / "home", STATION_PASSPHRASE="in the docs"
    )
    done = subprocess.run(
        ["sh", "-c", "\n".join(script)],
        env=env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
    )
    assert done.returncode == 0, done.stdout
    for (command, shown), printed in zip(steps, done.stdout.split("\f")[:-1], strict=True):
        pattern = ".*".join(map(re.escape, " ".join(shown.split()).split("…")))
        assert re.fullmatch(pattern, " ".join(printed.split())), f"$ {command}\n{printed}"
