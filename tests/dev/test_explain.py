import json
from hashlib import sha256

import pytest
import rfc8785
from click.testing import CliRunner

from station.cli import main
from station.wire import schema
from station.wire.canonical import without
from station.wire.event import sign_event
from station.wire.ids import b64, content_id, unb64
from station.wire.keys import Key

KEY = Key(bytes(32))
REALM = content_id("realm", b"")


def signed(kind="ak.realm.profile", title="Été"):
    payload = {"schema": "ak.schema.realm_profile.v1", "title": title}
    actor, scope = schema.account(KEY.id, KEY.id), schema.stream_ref(REALM, REALM)
    return sign_event(KEY, kind, scope, actor, payload, "2030-01-01T00:00:00.000Z").json


@pytest.fixture
def explain(tmp_path):
    def explain(value, *flags):
        path = tmp_path / "event.json"
        path.write_bytes(value if isinstance(value, bytes) else json.dumps(value).encode())
        result = CliRunner().invoke(main, ["explain", str(path), *flags], catch_exceptions=False)
        return result.exit_code, result.output

    return explain


@pytest.fixture
def report(explain):
    def report(value):
        status, text = explain(value, "--json")
        found = json.loads(text)
        assert status == bool(found["failed_at"])
        return found

    return report


def test_what_it_expects_is_enough_to_sign_an_event(report):
    event = without(signed(), "event_id", "producer_proof")
    found = report(event)
    assert found["canonical"].encode() == rfc8785.dumps(event)
    assert found["event_digest"] == "sha256:" + sha256(rfc8785.dumps(event)).hexdigest()
    header, binding = found["signing_input"].split(".")
    assert unb64(binding).decode() == found["binding"]
    proof = without(json.loads(found["binding"]), "context", "actor_id")
    jws = f"{header}..{b64(KEY.sign(found['signing_input'].encode()))}"
    proof |= {"kind": "detached_jws", "jws": jws}
    made = event | {"event_id": found["event_id"], "producer_proof": proof}
    assert made == signed() and report(made)["failed_at"] is None


@pytest.mark.parametrize(
    ("value", "stage"),
    [
        (b"", "json"),
        (b'{"a": 1.0}', "json"),
        (b"[" * 10_000, "json"),
        (signed(title="e\u0301"), "json"),
        (7, "envelope"),
        ({"events": []}, "envelope"),
        (signed() | {"created_at": "2030-01-01T00:00:00Z"}, "envelope"),
        (signed() | {"actor_id": [], "producer_proof": 1}, "envelope"),
        (signed(title=3), "payload"),
        (signed("ak.unheard.of"), "payload"),
        (signed() | {"payload": signed(title="other")["payload"]}, "id"),
        (signed() | {"producer_proof": signed()["producer_proof"] | {"domain": "x"}}, "proof"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_it_names_the_first_stage_that_fails(report, value, stage):
    assert report(value)["failed_at"] == stage


def test_it_recognises_the_usual_mistakes(explain, report):
    event = signed()
    content = without(event, "event_id", "producer_proof")
    escaped = json.dumps(content, sort_keys=True, separators=(",", ":")).encode()
    assert "\\u escapes" in explain(event | {"event_id": content_id("event", escaped)})[1]
    bare = b64(KEY.sign(report(event)["binding"].encode()))
    event["producer_proof"]["jws"] = event["producer_proof"]["jws"][: -len(bare)] + bare
    assert "over the binding alone" in explain(event)[1]


def test_a_file_saved_on_windows_reads_the_same(explain):
    text = json.dumps(signed(), indent=2, ensure_ascii=False).replace("\n", "\r\n") + "\r\n\r\n"
    assert explain(text.encode("utf-8-sig")) == explain(signed())
    assert explain(signed())[0] == 0
    status, message = explain(text.encode("utf-16"))
    assert status == 1 and "save it as UTF-8" in message


def test_each_event_of_a_request_is_explained_as_inert_text(explain):
    status, text = explain({"events": [{"event": signed()}, {"event": {"\x1b[2J": "\x9b\u202e"}}]})
    assert status == 1
    assert "$.events[0].event is valid" in text and "$.events[1].event fails" in text
    assert not {"\x1b", "\x9b", "\u202e"} & set(text)


def test_it_agrees_with_the_public_vectors(report, vectors):
    cases = json.loads((vectors / "arkret" / "event_ids.json").read_text("utf-8"))["cases"]
    assert cases
    for case in cases:
        assert report(case["preimage"])["event_id"] == case["event_id"]
