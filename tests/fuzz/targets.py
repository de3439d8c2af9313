"""Fuzz targets. Each takes any bytes, and fails on a crash or on disagreeing with an oracle."""

import json
import unicodedata
from contextlib import suppress
from unittest.mock import patch

import cbor2
import rfc8785
from msgspec.structs import replace

from station.mls import credential, suite
from station.mls.codec import parse
from station.mls.group import Group
from station.mls.messages import GroupInfo, KeyPackage, PublicMessage, read_message
from station.mls.nodes import GOVERNANCE_BINDING, Requirements
from station.mls.tree import Tree
from station.registry import defaults
from station.wire import canonical, cbor
from station.wire.cursor import PREFIX, Cursors
from station.wire.ids import b64
from station.wire.keys import Key
from station.wire.refusal import Refusal
from tests.mls import simulated as sim

LIMITS = replace(defaults().limits, nesting_depth=6, cbor_container_items=40)


def depth_of(value):
    if isinstance(value, dict):
        value = list(value.values())
    return 1 + max(map(depth_of, value), default=0) if isinstance(value, list) else 0


def _group():
    devices = [sim.Device() for _ in range(6)]
    group, info = devices[0].found(b"group", {GOVERNANCE_BINDING: b"0"})
    for committer, joining in ((0, devices[1:3]), (2, devices[3:5]), (4, [])):
        adds = [sim.add(device.key_package()) for device in joining]
        group = sim.advance(group, devices[committer].commit(group, adds))
    last = devices[0].commit(group, [sim.add(devices[5].key_package())], path=False)
    return devices[0], sim.advance(group, last), info


FOUNDER, GROUP, INFO = _group()


def mls(data):
    # No mutation survives a signature, so signatures pass here and the rules behind them are hit.
    with patch.object(suite.keys, "verify", lambda *_: True):
        with suppress(Refusal):
            tree = parse(data, Tree.read)
            assert tree.encoded == data
            tree.root_hash()
            tree.verify(b"group")
        with suppress(Refusal):
            assert parse(data, Group.read).encoded == data
        try:
            match parse(data, read_message):
                case PublicMessage() as message:
                    after = GROUP.advance(message).group
                case GroupInfo() as info:
                    Requirements.of(info.context.extensions)
                    after = Group.open(info, GROUP.tree)
                case KeyPackage() as package:
                    package.verify()
                    package.leaf.check_capabilities(Requirements())
                    credential.verify(package.leaf)
                    return
                case _:
                    return
        except Refusal:
            return
        # Whatever was admitted must leave a state that a newcomer would accept.
        parse(after.encoded, Group.read).verify()


def mls_seeds():
    package = sim.Device().key_package()
    rules = sim.set_extensions({GOVERNANCE_BINDING: b"1", 3: b"\x02\xf1\xc0\x00\x00"})
    shared_key = b"\x00\x04\x02\x01\x01g" + bytes(8) + b"\x20" + bytes(32)
    lists = [], [sim.remove(4), sim.remove(5)], [sim.remove(1), sim.add(package), rules, shared_key]
    return [
        *(FOUNDER.commit(GROUP, proposals) for proposals in lists),
        FOUNDER.commit(GROUP, [sim.add(package), shared_key], path=False),
        *(INFO, package, sim.welcome(package), GROUP.encoded, GROUP.tree.encoded),
    ]


def cbor_reader(data):
    bounds = {"max_depth": LIMITS.nesting_depth, "max_items": LIMITS.cbor_container_items}
    try:
        value = cbor.loads(data, max_bytes=len(data), **bounds)
    except Refusal:
        return
    assert value == cbor2.loads(data)
    assert cbor.dumps(value) == data
    assert depth_of(value) <= LIMITS.nesting_depth


def cbor_seeds():
    return [cbor.dumps({"a": [1, -300, b"x", None], 70000: {"é": True, b"": 2**40}})]


def _refuse(_):
    raise ValueError


def _integer(text):
    return _refuse(text) if text == "-0" or abs(int(text)) >= 2**53 else int(text)


def _object(pairs):
    return dict(pairs) if len(dict(pairs)) == len(pairs) else _refuse(pairs)


def _clean(value):
    if isinstance(value, str):
        value.encode()  # Raises on a lone surrogate.
        return "\ufeff" not in value and unicodedata.is_normalized("NFC", value)
    if isinstance(value, dict):
        value = [*value, *value.values()]
    return not isinstance(value, list) or all(map(_clean, value))


def _json_oracle(data):
    """The profile, written plainly over the standard library: a list of the value, or nothing."""
    numbers = {"parse_int": _integer, "parse_float": _refuse, "parse_constant": _refuse}
    try:
        value = json.loads(data.decode(), object_pairs_hook=_object, **numbers)
        return [value] if depth_of(value) <= LIMITS.nesting_depth and _clean(value) else []
    except ValueError, RecursionError:
        return []


def json_parser(data):
    # Short slices put the pre-scan's seams inside strings and escapes.
    with patch.object(canonical, "_SLICE", 1 + len(data) % 11):
        canonical.structure_over(data, len(data) // 2)
        try:
            parsed = [canonical.parse(data, LIMITS)]
        except Refusal:
            parsed = []
    assert parsed == _json_oracle(data)
    for value in parsed:
        assert canonical.dumps(value) == rfc8785.dumps(value)


def json_seeds():
    texts = (
        '{"a": [1, -0, {"b": null}], "\\\\": "\\"[[[[[[[", "c": [[[[[true]]]]]}',
        '{"\U0001f600": 9007199254740991, "\uffee": "\\n\u0303", "\\ud83d\\ude01": "e\u0301"}',
        '["-0", -10, 1.0, 1e2, "\\ufeff", "\\u001f\u00e9"] ',
        '{"\U0001f600": [-9007199254740991], "\uffee": "\\u00e9\\t", "": {}}',
    )
    return [text.encode() for text in texts]


CURSORS = Cursors(Key(bytes(32)), LIMITS)
SEALED = CURSORS.seal([7, "place"], "binding", 1)


def cursor(data):
    text = data.decode(errors="surrogateescape")
    for candidate in (text, PREFIX + text, PREFIX + b64(data)):
        with suppress(Refusal):
            # Only what the Station sealed opens, and seeds from earlier runs hold this place too.
            assert CURSORS.open(candidate, "binding", 0) == [7, "place"]
    with suppress(Refusal):
        place = cbor.loads(data, max_bytes=len(data), max_depth=4, max_items=8)
        sealed = CURSORS.seal(place, "binding", 1)
        assert CURSORS.open(sealed, "binding", 1) == place
        CURSORS.open(sealed, "another binding", 1)
        raise AssertionError("a cursor opened for another request")


def cursor_seeds():
    return [SEALED.encode(), SEALED.removeprefix(PREFIX).encode(), *cbor_seeds()]


TARGETS = {
    "mls": (mls, mls_seeds),
    "cbor": (cbor_reader, cbor_seeds),
    "json": (json_parser, json_seeds),
    "cursor": (cursor, cursor_seeds),
}
