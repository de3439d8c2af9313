"""Realms, sending and reading, at the terminal."""

import json
import os
from select import select
from subprocess import PIPE, Popen

import pytest

from tests.support.process import COMMAND, environment, run

ESCAPES = "\x1b]0;title\x07 \x9b2J \u202eevil\r\n     9  forged line"


def test_a_newcomer_gets_a_key_and_the_next_step(user):
    newcomer = user("newcomer")
    created = newcomer("realm", "create", "My notes")
    assert "station key export" in created.stderr
    assert "station send 'My notes' hello" in created.stdout
    position, event_id = newcomer("send", "My notes", "hello", "there").stdout.split()
    [entry] = newcomer.log("My notes")
    assert (entry["position"], entry["event_id"]) == (int(position), event_id)
    assert entry["text"] == "hello there"
    assert "you" in newcomer("log", "My notes").stdout


def test_a_realm_goes_by_title_or_by_the_start_of_its_id(owner):
    [listed] = owner.json("realm", "list")
    start = listed["id"].removeprefix("ak:realm:")[:6]
    for name in ("notes", listed["id"], start):
        assert owner.json("realm", "show", name)["realm_id"] == listed["id"]
    assert "station realm list" in owner.fails("log", "Diary")
    assert "already" in owner.fails("realm", "create", "Notes")
    owner("realm", "rename", "Notes", "Zoë")
    owner("realm", "forget", "Zoe\u0308")
    assert owner.json("realm", "snapshot", "Zoë")["realm_id"] == listed["id"]


def test_a_realms_rules_can_change(owner, user):
    realm_id = owner.json("realm", "show", "Notes")["realm_id"]
    owner("realm", "set", "Notes", "--join-rule", "public", "--frozen", "on")
    owner.fails("send", "Notes", "no")
    owner("realm", "set", "Notes", "--frozen", "off")
    user("reader")("join", realm_id)
    assert "empty" in owner.fails("realm", "rename", "Notes", " ", status=2)


def test_a_realm_is_found_again_without_its_url(owner, station):
    assert station.url in owner("realm", "show", "Notes", STATION_URL=None).stdout


def test_messages_are_edited_answered_and_erased(owner):
    first = owner.json("send", "Notes", "first", "--field", "n:=1", "--field", "tag=a=b")
    reply = owner.json("send", "Notes", "reply", "--reply-to", first["position"])
    assert reply["event"]["payload"]["reply_to_id"][-20:] == first["event_id"][-20:]
    edit = owner.json("edit", "Notes", first["position"], "second")
    assert edit["fields"] == {"n": 1, "tag": "a=b"}
    assert owner.texts("Notes", "-n", 2) == ["reply", "second"]
    assert owner.texts("Notes", "--after", reply["position"]) == ["second"]
    shown = owner("log", "Notes").stdout
    assert all(f"({verb} {first['position']})" in shown for verb in ("answers", "edits"))
    owner.fails("redact", "Notes", first["position"], input="n\n")
    assert "first" in owner.texts("Notes")
    owner("redact", "Notes", first["position"], "--yes")
    assert owner.texts("Notes") == ["reply", None]
    assert "(redacts " in owner("log", "Notes").stdout
    assert "no message at position 0" in owner.fails("edit", "Notes", 0, "x")


@pytest.mark.parametrize(
    "saved",
    ["one\nZoë\n", "\ufeffone\r\nZoë\r\n", "one\rZoë", "\none\n\n \nZoe\u0308\n\n"],
    ids=["clean", "windows", "returns", "gaps"],
)
def test_lines_are_the_same_however_they_were_saved(owner, tmp_path, saved):
    (file := tmp_path / "lines.txt").write_bytes(saved.encode())
    assert len(owner("send", "Notes", "--lines", "-f", file).stdout.splitlines()) == 2
    assert owner.texts("Notes") == ["one", "Zoë"]


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_another_encoding_is_named_and_never_misread(owner, tmp_path, encoding):
    (file := tmp_path / "lines.txt").write_text("Zoë\n", encoding)
    for flags in ([], ["--lines"]):
        assert "save it as UTF-8" in owner.fails("send", "Notes", "-f", file, *flags)
    assert owner.texts("Notes") == []


@pytest.mark.parametrize(
    ("bad", "cause"),
    [("{oops", "not valid JSON"), ("[1]", "not a JSON object"), ('{"n": 1.5}', "float")],
)
def test_json_lines_stop_at_a_bad_line_and_say_what_landed(owner, tmp_path, bad, cause):
    (file := tmp_path / "in.jsonl").write_text(f'{{"text": "a", "n": 1}}\n\n{bad}\n{{"n": 3}}\n')
    message = owner.fails("send", "Notes", "--jsonl", "-f", file)
    assert all(part in message for part in ("line 3", cause, "1 committed")), message
    assert [(entry["text"], entry["fields"]) for entry in owner.log("Notes")] == [("a", {"n": 1})]


def test_a_pipe_gets_each_receipt_at_once_and_a_flood_stays_in_order(owner):
    env = environment(STATION_HOME=owner.home)
    command = [*COMMAND, "send", "Notes", "--lines", "--json"]
    flood = [f"line {number}" for number in range(300)]
    with Popen(command, env=env, stdin=PIPE, stdout=PIPE) as child:
        child.stdin.write(b"alone\n")
        child.stdin.flush()
        assert json.loads(child.stdout.readline())["text"] == "alone"
        receipts, _ = child.communicate("\n".join(flood).encode())
    assert child.returncode == 0
    assert [json.loads(line)["line"] for line in receipts.splitlines()] == list(range(2, 302))
    assert owner.texts("Notes") == ["alone", *flood]


def test_other_peoples_text_cannot_drive_the_terminal(owner, guest):
    guest("send", "Notes", ESCAPES, "--field", f"{ESCAPES}={ESCAPES}")
    guest("record", "add", "Notes", "task", f"title={ESCAPES}")
    owner("realm", "rename", "Notes", ESCAPES)
    for command in ("log Notes", "realm show Notes", "record list Notes"):
        for flags in ([], ["--json"]):
            printed = guest(*command.split(), *flags).stdout
            assert "evil" in printed
            assert not any(code in printed for code in ("\x1b]", "\x07", "\x9b", "\u202e", "\r"))
            assert "\n     9  forged" not in printed
    assert guest.texts("Notes") == [ESCAPES]


def test_text_that_the_terminal_cannot_spell_is_escaped(owner):
    owner("send", "Notes", "数据")
    done = run("log", "Notes", env={"STATION_HOME": owner.home, "PYTHONIOENCODING": "cp1252"})
    assert "\\u6570\\u636e" in done.stdout


def test_records(owner, tmp_path):
    (file := tmp_path / "task.json").write_bytes(b'\xef\xbb\xbf{\r\n"title": "b", "rank": 2}\r\n')
    second = owner("record", "add", "Notes", "task", "-f", file, "done:=false").stdout.strip()
    owner("record", "add", "Notes", "task", "title=a", "rank:=1", "done:=false")
    owner("record", "add", "Notes", "note", "title=c")

    def titles(*args):
        return [found["fields"]["title"] for found in owner.json("record", "list", "Notes", *args)]

    assert titles("task", "--sort", "rank") == ["a", "b"]
    assert titles("--reverse", "-n", 2) == ["c", "a"]
    owner("record", "set", "Notes", second[9:19], "done:=true", "--unset", "rank")
    assert titles("done:=true") == ["b"]
    assert owner.json("record", "show", "Notes", second)["fields"] == {"title": "b", "done": True}
    owner("record", "delete", "Notes", second, "-y")
    assert titles("task") == ["a"]
    assert "NAME=TEXT" in owner.fails("record", "add", "Notes", "task", "title")


def test_making_room(owner):
    positions = [owner.json("send", "Notes", text)["position"] for text in "abc"]
    before = owner.json("usage", "Notes")["used_bytes"]
    owner("settle", "Notes")
    assert owner.json("usage", "Notes")["used_bytes"] < before
    assert "used" in owner("usage", "Notes").stdout
    assert owner.texts("Notes") == ["a", "b", "c"]
    owner("prune", "Notes", "--before", positions[1], "-y")
    assert owner.texts("Notes") == ["b", "c"]
    settling = owner.json("retention", "Notes")
    owner.fails("retention", "Notes", "--max-age", "30d", input="n\n")
    assert "30 days" in owner("retention", "Notes", "--max-age", "30d", "-y").stdout
    assert owner.json("retention", "Notes", "--keep-all") == settling
    assert "--max-age" in owner.fails("retention", "Notes", "--max-age", "soon", status=2)


@pytest.mark.skipif(os.name == "nt", reason="needs a pseudo-terminal")
def test_a_long_job_shows_progress_on_a_terminal(owner):
    import termios

    screen, terminal = os.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    command, env = [*COMMAND, "send", "Notes", "--lines"], environment(STATION_HOME=owner.home)
    with Popen(command, env=env, stdin=PIPE, stdout=PIPE, stderr=terminal, bufsize=0) as child:
        while not select([screen], [], [], 0.1)[0]:
            child.stdin.write(b"line\n")
            assert b"ak:event:" in child.stdout.readline()
        assert b" lines" in os.read(screen, 4096)
    os.close(screen)
    os.close(terminal)
