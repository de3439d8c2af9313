import pytest

from station.realm import patch
from station.registry import defaults
from tests.support import refused

LIMITS = defaults().limits
RECORD = {"fields": {"tags": [1, "a"], "size": 3, "at": {"x": 1}}}


def patched(changes):
    return patch.checked(RECORD, changes, ("fields",), LIMITS)["fields"]


def op(name, *value):
    return {"$op": name, "value": value[0]} if value else {"$op": name}


@pytest.mark.parametrize(
    ("changes", "differences"),
    [
        ({"fields.size": None}, {"size": None}),
        ({"fields.at.y": 2}, {"at": {"x": 1, "y": 2}}),
        ({"fields.at": {"y": 2}}, {"at": {"y": 2}}),
        ({"fields.new.inner": 1}, {"new": {"inner": 1}}),
        ({"fields.at.x": op("unset")}, {"at": {}}),
        ({"fields.absent.x": op("unset"), "fields.gone": op("remove", 1)}, {}),
        ({"fields.size": op("set", op("unset"))}, {"size": {"$op": "unset"}}),
        ({"fields.tags": op("add", "a")}, {}),
        ({"fields.tags": op("remove", "a")}, {"tags": [1]}),
        ({"fields.more": op("add", [1])}, {"more": [[1]]}),
    ],
)
def test_each_operation(changes, differences):
    assert patched(changes) == RECORD["fields"] | differences
    assert RECORD == {"fields": {"tags": [1, "a"], "size": 3, "at": {"x": 1}}}


def test_true_is_not_one():
    assert len(patched({"fields.tags": op("add", True)})["tags"]) == 3
    assert patched({"fields.tags": op("remove", True)})["tags"] == [1, "a"]


@pytest.mark.parametrize(
    "changes",
    [
        {"morph_kind": "other"},
        {"fields..x": 1},
        {"": 1},
        {"fields.at": 1, "fields.at-b": 1, "fields.at.x": 2},
        {"fields.size": op("double")},
        {"fields.size": op("set")},
        {"fields.size": op("unset", 1)},
        {"fields.size": {"$op": ["set"]}},
    ],
)
def test_a_malformed_patch_is_refused(changes):
    with refused("schema_violation"):
        patched(changes)


@pytest.mark.parametrize("changes", [{"fields.size.x": 1}, {"fields.size": op("add", 1)}])
def test_a_patch_must_fit_the_value(changes):
    with refused("failed_precondition", "patch_type_mismatch"):
        patched(changes)


def test_a_path_cannot_nest_an_object_deeper_than_an_event_could():
    def path(names):
        return ".".join(["fields"] + ["a"] * (names - 1))

    deepest = LIMITS.event_depth - 2
    assert patched({path(deepest): 1})
    for changes in ({path(deepest): []}, {path(deepest + 1): 1}, {path(5000): 1}):
        with refused("schema_violation", "structure_depth_exceeded"):
            patched(changes)


def test_the_number_of_paths_is_limited():
    changes = {f"fields.f{n}": n for n in range(LIMITS.patch_paths)}
    assert patched(changes)
    with refused("limit_exceeded", limit="patch_paths"):
        patched(changes | {"fields.one_more": 1})
