"""Why an Event would be refused, as far as that needs no Realm, and what it should have been."""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from hashlib import sha256
from typing import Any, Literal

from msgspec import Struct

from station.realm import kinds
from station.registry import Limits
from station.wire import canonical, keys, schema
from station.wire import event as events
from station.wire.canonical import Json, without
from station.wire.ids import hashed_id, unb64
from station.wire.refusal import Refusal, too_large

STAGES = ("json", "envelope", "payload", "id", "proof")


class Stage(Struct, omit_defaults=True):
    name: str
    outcome: Literal["ok", "failed", "skipped"]
    problem: Json | None = None
    hint: str | None = None


class Diagnosis(Struct, omit_defaults=True):
    """A Station stops at the first failure. This goes on, so one fault doesn't hide the next."""

    where: str
    failed_at: str | None
    stages: list[Stage]
    canonical: str | None = None  # Of the Event without its ID and proof: what is hashed.
    event_id: str | None = None
    event_digest: str | None = None
    binding: str | None = None  # The second part of the signing input, decoded.
    signing_input: str | None = None


def diagnose(data: bytes, limits: Limits) -> list[Diagnosis]:
    """Each Event in a JSON text: a bare one, a request that submits some, or a page of them."""
    try:
        if len(data) > limits.http_content_bytes:
            raise too_large("the text", "http_content_bytes", limits.http_content_bytes)
        value = canonical.parse(data, limits)
    except Refusal as refusal:
        return [_concluded("$", [Stage("json", "failed", refusal.problem())])]
    found = list(_events_in(value, "$")) or [("$", value)]
    return [_diagnose(event, where, limits) for where, event in found]


def _events_in(value: Any, where: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, list):
        for number, item in enumerate(value):
            yield from _events_in(item, f"{where}[{number}]")
    elif isinstance(value, dict):
        names = {"event", "commit_event", "events", "committed_events"} & value.keys()
        # An entry as `station log --json` prints it has a kind too, beside its Commit.
        is_event = "kind" in value and "commit" not in value
        if is_event or not (names or "event_disclosure" in value):
            yield where, value
        else:
            for name in sorted(names):
                yield from _events_in(value[name], f"{where}.{name}")


def _diagnose(value: Any, where: str, limits: Limits) -> Diagnosis:
    stages = [Stage("json", "ok")]

    def attempt(name: str, check: Callable[[], object], hint: str | None = None) -> bool:
        try:
            check()
        except Refusal as refusal:
            stages.append(Stage(name, "failed", refusal.problem(), hint))
        else:
            stages.append(Stage(name, "ok"))
        return stages[-1].outcome == "ok"

    if attempt("envelope", lambda: events.read_event(value, limits, where)):
        event = events.Event(value)
        attempt("payload", lambda: kinds.read_payload(event, where))
        attempt("id", lambda: events.check_id(event), _what_was_hashed(value))
        attempt("proof", lambda: events.check_proof(event), _what_was_signed(event))
    diagnosis = _concluded(where, stages)
    if isinstance(value, dict):
        _expect(diagnosis, value)
    return diagnosis


def _concluded(where: str, stages: list[Stage]) -> Diagnosis:
    failed_at = next((stage.name for stage in stages if stage.outcome == "failed"), None)
    skipped = [Stage(name, "skipped") for name in STAGES[len(stages) :]]
    return Diagnosis(where, failed_at, stages + skipped)


def _expect(diagnosis: Diagnosis, event: Json) -> None:
    """Fill in what a correct producer makes of this content, which need not be signed yet."""
    diagnosis.canonical = events.preimage(event).decode()
    diagnosis.event_id, diagnosis.event_digest = events.identify(event)
    given = event.get("producer_proof")
    with suppress(Refusal, KeyError):
        signer = event.get("executed_by") or event["actor_id"]
        schema.convert(signer, schema.ActorId)
        principal = schema.principal_of(signer)
        proof = {"created_at": event["created_at"], **(given if isinstance(given, dict) else {})}
        proof["event_digest"] = diagnosis.event_digest
        if principal.startswith(keys.CORE_PREFIX):
            proof["verification_method"] = keys.method_of(principal)
        diagnosis.signing_input = events.signing_input(event["actor_id"], proof).decode()
        diagnosis.binding = _binding(diagnosis.signing_input.encode()).decode()


def _binding(signing_input: bytes) -> bytes:
    return unb64(signing_input.decode().partition(".")[2])


def _what_was_hashed(event: Json) -> str | None:
    """Which of the usual mistakes gives the Event's ID, if any does."""
    content = without(event, "event_id", "producer_proof")

    def spelt(**mistake: Any) -> bytes:
        options: Json = {"sort_keys": True, "ensure_ascii": False, "separators": (",", ":")}
        return json.dumps(content, **options | mistake).encode()

    if events.identify(event)[0] == event["event_id"]:
        return None
    mistakes = {
        "keys in code point order, where RFC 8785 sorts by UTF-16 unit": spelt(),
        "keys in the order written, not sorted": spelt(sort_keys=False),
        "characters beyond ASCII as \\u escapes": spelt(ensure_ascii=True),
        "spaces after commas and colons": spelt(separators=None),
        "a newline at the end": events.preimage(event) + b"\n",
    }
    for mistake, data in mistakes.items():
        if hashed_id("event", sha256(data).digest()) == event["event_id"]:
            return f"the ID is that of JSON with {mistake}"
    return None


def _what_was_signed(event: events.Event) -> str | None:
    """Which of the usual mistakes gives the Event's signature, if any does."""
    proof = event.json["producer_proof"]
    right = events.signing_input(event.actor, proof)
    mistakes = {
        "the binding alone, without the header and base64url": _binding(right),
        "a binding that was not base64url-encoded": right.split(b".")[0] + b"." + _binding(right),
        "the SHA-256 of the signing input: Ed25519 takes it whole": sha256(right).digest(),
        "the canonical Event, not the signing input": events.preimage(event.json),
        "the text of event_digest, not the signing input": proof["event_digest"].encode(),
    }
    with suppress(ValueError):
        public, signature = keys.public_of(event.signer), unb64(proof["jws"].rpartition(".")[2])
        for mistake, data in mistakes.items():
            if keys.verify(public, data, signature):
                return f"the signature is over {mistake}"
    return None
