"""Events, Commits, bundles and cursors: no change to a signed object goes unnoticed."""

import copy

import pytest
from msgspec.structs import replace

from station.registry import defaults
from station.wire import bundle, canonical, commit, event, ids, keys, schema, times
from station.wire.cursor import Cursors
from station.wire.keys import Key
from station.wire.refusal import Code, Refusal
from tests.support import refused

LIMITS = defaults().limits
AUTHOR, STATION, STRANGER = (Key(bytes([n]) * 32) for n in (1, 2, 3))
ACTOR = schema.account(AUTHOR.id, STATION.id)
NOW = times.timestamp(1_800_000_000_000)
NONCE = ids.b64(bytes(32))
GENESIS = event.sign_event(
    AUTHOR,
    event.GENESIS,
    {"kind": "realm_genesis"},
    ACTOR,
    {"object": {"governance_station_id": STATION.id}},
    NOW,
)
GOVERNOR = bundle.first_governor(GENESIS)
SCOPE = schema.stream_ref(GENESIS.realm_id, GENESIS.realm_id)


def message(key=AUTHOR, payload=None, **members):
    payload = payload or {"body": "hello"}
    return event.sign_event(key, "ak.message.create", SCOPE, ACTOR, payload, NOW, **members)


def committed(made, position=0, previous=None, key=STATION):
    signed = commit.draft_commit(made, position, previous, GOVERNOR, NOW)
    commit.sign_commit(key, signed)
    return signed


def check_event(json, limits=LIMITS):
    read = event.read_event(json, limits)
    event.check_id(read)
    event.check_proof(read)


def mutations(document, path=()):
    """Copies of `document` with one member removed, added, retyped or slightly changed."""
    node = document
    for name in path:
        node = node[name]
    for name, value in node.items():
        near = [value[:-2] + "AB"[value[-2] == "A"] + value[-1]] if isinstance(value, str) else []
        near += [value + 1] if isinstance(value, int) else []
        near += [value | {"extra": 1}] if isinstance(value, dict) else []
        for other in (..., None, True, 7, "", [], {}, *near):
            if other == value:
                continue
            changed = parent = copy.deepcopy(document)
            for step in path:
                parent = parent[step]
            parent[name] = other
            if other is ...:
                del parent[name]
            yield changed
        if isinstance(value, dict):
            yield from mutations(document, (*path, name))


def test_any_change_to_an_event_is_refused():
    check_event(message().json)
    for changed in mutations(message().json):
        with pytest.raises(Refusal):
            check_event(changed)


def test_any_change_to_a_commit_is_refused():
    signed = committed(message(), 1, committed(GENESIS)["commit_id"])
    commit.check_commit(signed, GOVERNOR)
    for changed in mutations(signed):
        with pytest.raises(Refusal):
            commit.check_commit(changed, GOVERNOR)


def test_any_change_to_what_a_bundle_proves_is_refused():
    first = committed(GENESIS)
    head = {name: first[name] for name in ("stream_ref", "stream_position", "commit_id")}
    view = {"commit": first, "event": GENESIS.json}
    made = canonical.loads(
        canonical.dumps(bundle.make_bundle(STATION, view, [], head, NONCE, 0, 9))
    )
    assert bundle.check_bundle(made, GENESIS.realm_id, NONCE, LIMITS) == [GOVERNOR]
    for changed in mutations(made):
        # The route record is a convenience: the key itself comes from the chain.
        if changed.get("current_route_record") == made["current_route_record"]:
            with pytest.raises(Refusal):
                bundle.check_bundle(changed, GENESIS.realm_id, NONCE, LIMITS)
    with refused("signature_invalid"):
        bundle.check_bundle(made, GENESIS.realm_id, ids.b64(b"1" * 32), LIMITS)
    with refused("signature_invalid"):
        bundle.check_bundle(made, message().object_id("realm"), NONCE, LIMITS)


def test_only_the_right_key_signs():
    with refused("signature_invalid"):
        check_event(message(STRANGER).json)
    with refused("signature_invalid"):
        commit.check_commit(committed(GENESIS, key=STRANGER), GOVERNOR)


def test_a_commit_covers_one_event_at_one_place():
    first = committed(GENESIS)
    second = committed(message(), 1, first["commit_id"])
    commit.check_follows(second, 0, first["commit_id"])
    with refused("digest_mismatch"):
        commit.check_covers(first, message())
    with refused("dependency_missing"):
        commit.check_follows(second, 1, first["commit_id"])
    with refused("conflict", "chain_broken"):
        commit.check_follows(second, 0, second["commit_id"])


def test_an_entry_splits_where_it_was_joined():
    made = message(payload={"event": {"event": ',"event":'}, "z": {"status": "withheld"}})
    signed = canonical.dumps(committed(made))
    joined = commit.entry(signed, made.raw)
    assert joined == canonical.dumps(canonical.loads(joined))
    assert commit.split_entry(joined) == (signed, made.raw)
    assert commit.split_entry(commit.withhold(joined)) == (signed, None)


def test_event_limits_at_their_value_and_past_it():
    made = message()
    check_event(made.json, replace(LIMITS, event_bytes=len(made.raw)))
    with refused("payload_too_large", limit="event_bytes"):
        check_event(made.json, replace(LIMITS, event_bytes=len(made.raw) - 1))

    nested = {}
    for _ in range(LIMITS.event_depth - 2):
        nested = {"in": nested}
    check_event(message(payload=nested).json)
    with refused("schema_violation", "structure_depth_exceeded"):
        check_event(message(payload={"in": nested}).json)

    for kind, role, key in [
        ("event", "after", "semantic_refs"),
        ("grant", "authorized_by", "authorized_by_refs"),
    ]:
        refs = [
            {"id": ids.content_id(kind, b"%d" % n), "role": role, "critical": False}
            for n in range(getattr(LIMITS, key) + 1)
        ]
        check_event(message(semantic_refs=refs[1:]).json)
        with refused("limit_exceeded", limit=key):
            check_event(message(semantic_refs=refs).json)


def test_a_signature_has_one_spelling():
    order = 2**252 + 27742317777372353535851937790883648493
    signature = AUTHOR.sign(b"text")
    shifted = signature[:32] + (int.from_bytes(signature[32:], "little") + order).to_bytes(
        32, "little"
    )
    assert not keys.verify(AUTHOR.public, b"text", shifted)
    identity = b"\x01" + bytes(31)  # A key of small order would verify every message.
    assert not keys.verify(identity, b"text", identity + bytes(32))
    for text in ("AA==", "AB", "A", "+/8", "AA\n"):
        with pytest.raises(ValueError):
            ids.unb64(text)


@pytest.mark.parametrize(
    "text",
    [
        "2026-01-01T00:00:00Z",
        "2026-01-01T00:00:00.000+00:00",
        "2026-01-01T00:00:00.000Z\n",
        "2026-02-29T00:00:00.000Z",
        "2100-02-29T00:00:00.000Z",
        "2026-12-31T23:59:60.000Z",
        "0000-01-01T00:00:00.000Z",
        "٢٠٢٦-01-01T00:00:00.000Z",
    ],
)
def test_a_timestamp_has_one_spelling(text):
    with refused("schema_violation"):
        schema.convert(text, schema.Timestamp)


def test_a_cursor_opens_only_for_its_own_request_and_time():
    cursors = Cursors(STATION, LIMITS)
    sealed = cursors.seal([7], {"caller": "one"}, expires_at=100)
    assert cursors.open(sealed, {"caller": "one"}, now=100) == [7]
    with refused("cursor_expired"):
        cursors.open(sealed, {"caller": "one"}, now=101)
    with refused("cursor_integrity_invalid"):
        cursors.open(sealed, {"caller": "two"}, now=0)
    for text in ("", "ak:cursor:", "ak:cursor:AAAA", "ak:cursor:é", sealed[:-8]):
        with pytest.raises(Refusal):
            cursors.open(text, {"caller": "one"}, now=0)


def test_a_problem_reads_back_as_its_refusal():
    for code in Code:
        problem = Refusal(code, "why", reason="r", limit="l", retry_after_ms=5).problem()
        assert Refusal.from_problem(problem).problem() == problem
    assert not Refusal.from_problem({"type": "new", "status": 503}).retryable
