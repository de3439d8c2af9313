"""The OpenAPI document is true of the real server. STATION_EXAMPLES=60 makes the run long."""

import asyncio
import os
import re
from urllib.parse import unquote

import pytest

from station import Client, Key, Station
from station.api.routes import OPERATIONS
from station.realm.kinds import KINDS
from station.wire.ids import kind_of

schemathesis = pytest.importorskip("schemathesis")

from hypothesis import HealthCheck, Phase, given, settings  # noqa: E402

EXAMPLES = int(os.environ.get("STATION_EXAMPLES", 3))
CHECKS = [
    "status_code_conformance",
    "content_type_conformance",
    "response_schema_conformance",
]
OWNER, OPERATOR = Key(bytes([1] * 32)), Key(bytes([2] * 32))
WAITING = ("subscribe", "mirror_ack")  # Given a real Realm, these wait for its next Commit.
ID = re.compile(r"ak:[a-z_]+:[A-Za-z0-9_-]{44}")


class World:
    """A Station with something in it. It knows no peer's URL and no gateway, so it calls nobody."""

    def __init__(self, station):
        asyncio.run(self._fill(station.url))
        self.api = schemathesis.openapi.from_url(f"{station.url}/_station/openapi.json")

    async def _fill(self, url):
        async with Client(url, OWNER) as client, Client(url, OPERATOR) as operator:
            realm = await client.create_realm("Notes")
            receipt = await realm.send("hello")
            ids = (realm.id, receipt.object_id("event"), receipt.object_id("message"))
            self.ids = {kind_of(one): one for one in ids}
            self.as_owner, self.as_operator = [
                {"Authorization": f"Bearer {await one.connection.token()}"}
                for one in (client, operator)
            ]
            self.unsent = [{"event": (await realm.compose(text)).json} for text in "ab"]

    def real(self, value):
        """Made-up IDs would get no further than 404."""
        if isinstance(value, dict):
            return {name: self.real(item) for name, item in value.items()}
        if isinstance(value, list):
            return [self.real(item) for item in value]
        if isinstance(value, str) and ID.fullmatch(unquote(value)):
            return self.ids.get(kind_of(unquote(value)), value)
        return value


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    access = {"access": {"peers": [{"id": OWNER.did}]}}
    options = {"listen": "127.0.0.1:0", "seed": OPERATOR.seed, "overrides": access}
    with Station.background(tmp_path_factory.mktemp("data"), **options) as station:
        yield World(station)


def test_the_document_is_valid_and_whole(world):
    world.api.validate()
    document = world.api.raw_schema
    ids = {row["operationId"] for path in document["paths"].values() for row in path.values()}
    assert ids == {operation.id for operation in OPERATIONS}
    assert set(document["x-event-kinds"]) == set(KINDS)


def test_signed_events_fit_the_document_both_ways(world):
    bodies = {
        "/_arkret/self/events": world.unsent[0],
        "/_station/events": {"events": world.unsent},
    }
    for path, body in bodies.items():
        case = world.api[path]["POST"].Case(body=body)
        assert case.call_and_validate(headers=world.as_owner).status_code == 200


@pytest.mark.parametrize("operation", OPERATIONS, ids=lambda operation: operation.id)
def test_generated_requests_get_documented_answers(world, operation):
    row = world.api[operation.path][operation.method]
    headers = world.as_operator if "/operator/" in operation.path else world.as_owner
    schemathesis.checks.load_all_checks()
    checks = schemathesis.checks.CHECKS.get_by_names(CHECKS)

    @settings(
        max_examples=EXAMPLES,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(row.as_strategy())
    def hold(case):
        if operation.name not in WAITING:
            case.body, case.query = world.real(case.body), world.real(case.query)
            case.path_parameters = world.real(case.path_parameters)
        if "wait" in (case.query or ()):
            case.query["wait"] = 0
        answer = case.call_and_validate(headers=headers, checks=checks, timeout=20)
        assert answer.status_code < 500 or "unsupported_event_kind" in answer.text

    hold()
