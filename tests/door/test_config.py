"""The registry, and what is laid over it."""

import re
import runpy
from pathlib import Path

import pytest

from station.config import StartupError, load
from station.registry import Rate, defaults, document

ROOT = Path(__file__).parents[2]


@pytest.fixture
def written(tmp_path):
    def write(text, encoding="utf-8"):
        (path := tmp_path / "station.toml").write_bytes(text.encode(encoding))
        return path

    return write


def test_the_example_and_the_manual_are_current():
    generated = runpy.run_path(str(ROOT / "docs" / "generate_configuration.py"))["files"]()
    for path, text in generated.items():
        assert path.read_text(encoding="utf-8") == text, "run docs/generate_configuration.py"


def test_the_example_loads_as_the_defaults_even_uncommented(written):
    assert load(ROOT / "station.toml") == defaults()
    text = (ROOT / "station.toml").read_text(encoding="utf-8")
    assert load(written(re.sub(r"(?m)^# (\w+ = )", r"\1", text))) == defaults()


def test_each_layer_changes_only_what_it_names(written, tmp_path):
    written("\ufeff[storage]\r\n\r\nmax_storage_gb = 3\r\nretention_days = 2\r\n")
    settings = load(
        preset="production", data_dir=tmp_path, overrides={"storage": {"retention_days": 1}}
    )
    assert (settings.database.pool_size, settings.storage.max_storage_gb) == (50, 3)
    assert (settings.storage.retention_days, settings.limits) == (1, defaults().limits)


@pytest.mark.parametrize(
    ("preset", "expected"),
    [
        ("default", (10_000, 25, 10, 4, 300)),
        ("development", (100, 25, 1, 4, 60)),
        ("production", (10_000, 50, 50, 4, 300)),
        ("high-capacity", (50_000, 25, 100, 8, 300)),
        ("small", (1000, 4, 10, 4, 300)),
    ],
)
def test_presets(preset, expected):
    settings = load(preset=preset)
    assert expected == (
        settings.performance.max_concurrent_connections,
        settings.database.pool_size,
        settings.storage.max_storage_gb,
        settings.performance.worker_threads,
        settings.storage.sweep_interval,
    )
    assert not settings.rate_limiting.protocols


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[limits]\nevent_byte = 1", "'limits.event_byte'; did you mean limits.event_bytes?"),
        ("[limit]\nevent_bytes = 1", "did you mean limits?"),
        ("pool_size = 1", "did you mean database.pool_size?"),
        ("limits = 1", "limits must be a table"),
        ("[limits]\nevent_bytes = 1048577", "limits.event_bytes is a protocol limit"),
        ("[limits]\nevent_bytes = '1'", "limits.event_bytes can't be '1'; Expected `int`"),
        ("[limits]\nevent_bytes = true", "limits.event_bytes"),
        ("[admission_control]\nmax_in_flight_per_peer = -1", "max_in_flight_per_peer"),
        ("[admission_control]\nacquire_timeout = '0s'", "acquire_timeout"),
        ("[admission_control]\nacquire_timeout = 'soon'", "not a duration"),
        ("[admission_control]\nacquire_timeout = inf", "acquire_timeout"),
        ("[rate_limiting]\nwindow = 0", "rate_limiting.window"),
        ("[rate_limiting.protocols.msb]", "did you mean rate_limiting.protocols.msa?"),
        ("[rate_limiting.protocols.msa.read]", "did you mean rate_limiting.protocols.msa.requests"),
        ("[rate_limiting.protocols.msa.requests]\nrates = 1", "requests.rate?"),
        ("[rate_limiting.protocols.msa.requests]\nrate = 1\nburst = -1", "burst"),
        ("[server]\nlisten = '7420'", "not HOST:PORT"),
        ("[server]\npublic_urls = ['a.example']", "not a plain URL"),
        ("[server]\ntrusted_proxies = ['proxy']", "trusted_proxies"),
        ("[server]\ncors_origins = ['*']", "not an origin"),
        ("[access]\ncreators = ['me']", "not an identity"),
        ("[server\n", "not valid TOML"),
    ],
)
def test_a_bad_file_is_refused_in_one_line_that_names_it(written, text, message):
    path = written(text)
    with pytest.raises(StartupError) as error:
        load(path)
    line = str(error.value)
    assert message in line and str(path) in line and "\n" not in line


def test_a_missing_file_another_encoding_and_an_unknown_preset_are_named(written, tmp_path):
    with pytest.raises(StartupError, match="cannot read"):
        load(tmp_path / "absent.toml")
    with pytest.raises(StartupError, match="save it as UTF-8"):
        load(written("[server]", "utf-16"))
    with pytest.raises(StartupError, match="use one of default, development"):
        load(preset="prod")


def test_a_rate_of_zero_keeps_the_earlier_bucket_and_a_negative_one_turns_it_off(written):
    path = written("[rate_limiting.protocols.sda]\nread = {rate = 5}\nwrite = {rate = 6}")
    layer = {"protocols": {"sda": {"read": {"rate": 0}, "write": {"rate": -1}}}}
    protocols = load(path, overrides={"rate_limiting": layer}).rate_limiting.protocols
    assert protocols == {"sda": {"read": Rate(5), "write": Rate(-1)}}


def test_the_older_rate_keys_lose_to_the_newer():
    older = {"window_minutes": 2, "max_requests_per_window": 10}
    rates = load(overrides={"rate_limiting": older}).rate_limiting
    assert (rates.window, rates.protocols) == (120, {"mta": {"requests": Rate(10, 20)}})
    newer = {"window": "1s", "protocols": {"mta": {"requests": {"rate": 1}}}}
    rates = load(overrides={"rate_limiting": older | newer}).rate_limiting
    assert (rates.window, rates.protocols) == (1, {"mta": {"requests": Rate(1)}})


def test_tolerances_accept_their_boundary_and_nothing_beyond():
    for scenario in document()["protocol_time_tolerance_registry"]["scenarios"]:
        tolerance = defaults().tolerance(scenario["scenario_id"])
        for case in scenario["boundary_cases"]:
            offset = tolerance.magnitude + case["beyond_limit_ms"]
            if case["boundary"] == "past_expiry":
                assert tolerance.accepts_expiry(-offset, now=0) == case["accepted"]
            else:
                assert tolerance.accepts_start(offset, now=0) == case["accepted"]
