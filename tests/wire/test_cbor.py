import json
import os
import tracemalloc
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from station.wire import cbor
from station.wire.refusal import Code, Refusal

KEYS = st.integers(-(2**64), 2**64 - 1) | st.text(max_size=30) | st.binary(max_size=30)
VALUES = st.recursive(
    KEYS | st.none() | st.booleans(),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(KEYS, inner, max_size=4),
    max_leaves=12,
)


def loads(data, max_bytes=1 << 20, max_depth=64, max_items=65536):
    return cbor.loads(data, max_bytes=max_bytes, max_depth=max_depth, max_items=max_items)


def refusal(hexed, **bounds):
    with pytest.raises(Refusal) as caught:
        loads(bytes.fromhex(hexed), **bounds)
    return caught.value


@pytest.mark.skipif("STATION_VECTORS" not in os.environ, reason="STATION_VECTORS is not set")
def test_the_rfc_examples_inside_the_profile_round_trip_and_the_rest_are_refused():
    path = Path(os.environ["STATION_VECTORS"], "cbor", "appendix_a.json")
    accepted = 0
    for case in json.loads(path.read_bytes()):
        data = bytes.fromhex(case["hex"])
        tag_float_or_simple = data[0] >= 0xC0 and data[0] not in b"\xf4\xf5\xf6"
        if tag_float_or_simple or not case["roundtrip"]:
            assert refusal(case["hex"]).code == Code.SCHEMA_VIOLATION
            continue
        value = loads(data)
        assert value == case.get("decoded", value)
        assert cbor.dumps(value) == data
        accepted += 1
    assert accepted == 37


@settings(derandomize=True, max_examples=60, deadline=None)
@given(VALUES)
def test_values_round_trip(value):
    assert loads(cbor.dumps(value)) == value


def test_keys_are_in_bytewise_order_and_not_shortest_first():
    assert cbor.dumps({"": 0, -1: 0, 100: 0}).hex() == "a318640020006000"
    assert "order" in refusal("a320006000186400").detail


@pytest.mark.parametrize(
    ("hexed", "problem"),
    [
        ("", "ends early"),
        ("0000", "follow"),
        ("a201000100", "duplicate"),
        ("1817", "shortest"),
        ("5900014e", "shortest"),
        ("9fff", "indefinite"),
        ("a1f500", "map key"),
        ("a18000", "map key"),
        ("5bffffffffffffffff", "ends early"),
        ("d81c80", "tags"),
        ("61ff", "text"),
    ],
)
def test_a_refusal_names_the_problem(hexed, problem):
    assert problem in refusal(hexed).detail


def test_each_bound_admits_its_value_and_refuses_one_more():
    assert loads(b"\x81\x80", max_bytes=2, max_depth=2, max_items=1) == [[]]
    assert refusal("8180", max_bytes=1).code == Code.PAYLOAD_TOO_LARGE
    assert refusal("8180", max_depth=1).reason == "structure_depth_exceeded"
    assert refusal("820000", max_items=1).code == Code.LIMIT_EXCEEDED
    assert refusal("a200000100", max_items=1).code == Code.LIMIT_EXCEEDED


def test_a_claimed_length_allocates_nothing():
    tracemalloc.start()
    try:
        assert refusal("9a7fffffff").code == Code.LIMIT_EXCEEDED
        assert "ends early" in refusal("9a00010000" * 60).detail
        assert tracemalloc.get_traced_memory()[1] < 200_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("value", [1.5, 2**64, {True: 1}, {(1,): 1}, {1}])
def test_the_writer_keeps_to_the_profile(value):
    with pytest.raises(TypeError):
        cbor.dumps(value)
