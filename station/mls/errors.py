"""Refusals of MLS input. One that parses but breaks a rule is a plain `precondition`."""

from station.wire.refusal import Refusal, precondition, violation


def malformed(problem: str) -> Refusal:
    """The bytes are not the structure that they should be."""
    return violation(f"malformed MLS: {problem}", "mls_malformed")


def unsupported(what: str) -> Refusal:
    """Valid MLS that Arkret has no place for."""
    return precondition("unsupported_feature", f"unsupported: {what}")
