"""Inputs that the fuzzers found, and their seeds, run through the same targets."""

import pytest

from tests.fuzz.targets import TARGETS

FINDINGS = {
    # Long enough for a nonce but not for a tag: libsodium's wrapper raised a bare ValueError.
    "cursor": [bytes(24), bytes(39)],
}


@pytest.mark.parametrize("name", TARGETS)
def test_the_target_holds(name):
    target, seeds = TARGETS[name]
    for data in [b"", *seeds(), *FINDINGS.get(name, ())]:
        target(data)
