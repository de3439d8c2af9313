"""docs/http.md names every operation, error code and reason that the code has."""

import ast
import re
import runpy

from station.wire.refusal import Code
from tests.support.process import ROOT

PAGE = (ROOT / "docs" / "http.md").read_text("utf-8")
# The functions that make a refusal, and which of their arguments is its reason.
MAKERS = {"precondition": 0, "violation": 1, "denied": 1, "_refused": 1, "unavailable": 2}


def reasons_in(node):
    if isinstance(node, ast.Call):
        name = ast.unparse(node.func).rpartition(".")[2]
        if name in MAKERS:
            yield from node.args[MAKERS[name] :][:1]
        if name in MAKERS or name == "Refusal":
            yield from (keyword.value for keyword in node.keywords if keyword.arg == "reason")
    elif isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "refusal.reason":
        yield node.value


def test_the_table_of_operations_is_current():
    page = runpy.run_path(ROOT / "docs" / "generate_operations.py")["page"]
    assert page() == PAGE, "run python docs/generate_operations.py"


def test_every_code_is_documented_with_its_status():
    documented = set(re.findall(r"^\| (\d{3}) \| `(\w+)` \|", PAGE, re.MULTILINE))
    assert documented == {(str(code.status), code.value) for code in Code}


def test_every_reason_is_documented():
    reasons = {
        reason.value
        for path in (ROOT / "station").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        for reason in reasons_in(node)
        if isinstance(reason, ast.Constant) and reason.value
    }
    assert {"cas_conflict", "outcome_unknown", "message_settled"} <= reasons
    assert {reason for reason in reasons if f"`{reason}`" not in PAGE} == set()
