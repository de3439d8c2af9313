"""The JSON profile: what it refuses, and its fast paths held to slow and obvious ones."""

import json
import unicodedata

import pytest
import rfc8785
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from station.registry import defaults
from station.wire import canonical
from tests.support import refused

LIMITS = defaults().limits
SAFE = 2**53 - 1
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=120)

# Where encoders and scanners go wrong: escapes, brackets, and both sides of the surrogates.
TRICKY = '"\\/[]{}-0n\n\x00\x1f\x7f\u0303\u2028é\ud7ff\ue000\uffff\U00010000😂'
text = st.text(TRICKY, max_size=5) | st.text(max_size=3)
values = st.recursive(
    st.none() | st.booleans() | st.integers(-SAFE, SAFE) | text,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(text, inner, max_size=4),
    max_leaves=10,
)


def depth(value):
    if isinstance(value, dict):
        return depth(list(value.values()))
    return 1 + max(map(depth, value), default=0) if isinstance(value, list) else 0


def strings(value):
    if isinstance(value, dict):
        return strings(list(value.items()))
    if isinstance(value, list | tuple):
        return [found for item in value for found in strings(item)]
    return [value] if isinstance(value, str) else []


@seeded
@given(values)
def test_dumps_is_rfc8785(value):
    assert canonical.dumps(value) == rfc8785.dumps(value)


def test_keys_sort_by_utf16_unit_at_any_depth():
    value = [{"inner": {"\uffff": 1, "\U00010000": 2, "\ue000": 3, "\ud7ff": 4}}]
    assert canonical.dumps(value) == rfc8785.dumps(value)
    assert list(json.loads(canonical.dumps(value))[0]["inner"].values()) == [4, 2, 3, 1]


@seeded
@given(values, st.booleans(), st.integers(1, 9))
def test_the_pre_scan_finds_the_real_depth_wherever_its_slices_fall(value, ascii_only, step):
    data = json.dumps([value], ensure_ascii=ascii_only).encode()
    real = depth([value])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(canonical, "_SLICE", step)
        assert not canonical.too_nested(data, real)
        assert canonical.too_nested(data, real - 1)


@seeded
@given(values, st.booleans())
def test_parse_takes_exactly_the_profile(value, ascii_only):
    data = json.dumps(value, ensure_ascii=ascii_only).encode()
    if all(unicodedata.is_normalized("NFC", s) and "\ufeff" not in s for s in strings(value)):
        assert canonical.parse(data, LIMITS) == value
    else:
        with refused("json_invalid"):
            canonical.parse(data, LIMITS)


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b"{",
        b"[1,]",
        b"{} {}",
        b"[1.0]",
        b"[1e2]",
        b"[-0]",
        b'{"a": -0 }',
        b"[01]",
        b"[NaN]",
        b"[Infinity]",
        b"[%d]" % (SAFE + 1),
        b"[%d]" % -(SAFE + 1),
        b"[" + b"9" * 5000 + b"]",
        b'{"a":1,"a":1}',
        b'{"a":1,"\\u0061":2}',
        b"\xef\xbb\xbf{}",
        b'["\xef\xbb\xbf"]',
        b'["\\ufeff"]',
        b'["e\\u0301"]',
        b'{"e\\u0301":1}',
        b'["\\ud800"]',
        b'["\\udc00\\ud800"]',
        b'["\xed\xa0\x80"]',
        b'["\xff"]',
        b'["\xc0\xaf"]',
        b'["\n"]',
        "{}".encode("utf-16"),
    ],
    ids=lambda data: ascii(data[:24]),
)
def test_refused(data):
    with refused("json_invalid"):
        canonical.parse(data, LIMITS)


@pytest.mark.parametrize(
    "data", [b"[%d,%d]" % (SAFE, -SAFE), b'[ "-0", "1.0", -10 ]', b'["\\n\\u0303"]', b'["\\u0000"]']
)
def test_near_misses_are_taken(data):
    assert canonical.parse(data, LIMITS) == json.loads(data)


def test_depth_at_the_limit_and_past_it():
    most = LIMITS.nesting_depth
    assert depth(canonical.parse(b"[" * most + b"]" * most, LIMITS)) == most
    for data in (b"[" * (most + 1) + b"]" * (most + 1), b'{"a":' * 1_000_000):
        with refused("schema_violation", "structure_depth_exceeded", limit="nesting_depth"):
            canonical.parse(data, LIMITS)


def test_size_is_that_of_the_canonical_form():
    limits = replace(LIMITS, json_body_bytes=7)
    assert canonical.parse(b' [ "\\u0061bc" ] ', limits) == ["abc"]
    with refused("payload_too_large", limit="json_body_bytes"):
        canonical.parse(b'["abcd"]', limits)
