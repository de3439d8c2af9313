"""Typed, frozen settings over contract-registry.json, the one home of every figure.

To add a setting, give it an entry in the registry and a field here. The field's type says what
a deployment may write; the entry gives the default and the line that the manual shows.
"""

import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

KIB = 1 << 10
MIB = 1 << 20
GIB = 1 << 30

Positive = Annotated[int, Meta(gt=0)]
Count = Annotated[int, Meta(ge=0)]
Percent = Annotated[int, Meta(gt=0, le=100)]
# The upper bounds keep out `inf`, which TOML can spell.
Size = Annotated[float, Meta(gt=0, le=1e9)]
# Durations are written as a number of seconds or as "1m30s", and reach code as seconds.
Seconds = Annotated[float, Meta(gt=0, le=1e9, title="duration")]
Delay = Annotated[float, Meta(ge=0, le=1e9, title="duration")]


class Table(Struct, frozen=True, forbid_unknown_fields=True):
    """A group of settings."""


class Limits(Table, frozen=True):
    event_bytes: Positive
    commit_bytes: Positive
    json_body_bytes: Positive
    http_content_bytes: Positive
    header_value_bytes: Positive
    header_total_bytes: Positive
    path_query_bytes: Positive
    semantic_refs: Positive
    events_per_submit: Positive
    pipeline_events: Positive
    row_keys: Positive
    scan_page_commits: Positive
    nesting_depth: Positive
    event_depth: Positive
    cbor_container_items: Positive
    cursor_bytes: Positive
    counter_max: Positive
    authorized_by_refs: Positive
    capability_constraints: Positive
    delegation_depth: Positive
    grant_bytes: Positive
    grant_ancestors: Positive
    grants_per_subject: Positive
    approval_signatures: Positive
    link_chars: Positive
    join_policy_gates: Positive
    pending_knocks: Positive
    outsider_event_bytes: Positive
    reason_chars: Positive
    handoffs_per_generation: Positive
    evidence_commits: Positive
    active_circles: Positive
    active_sidecars: Positive
    snapshot_bytes: Positive
    manifest_streams: Positive
    streams_per_station: Positive
    active_spaces: Positive
    space_depth: Positive
    mls_circles_per_actor: Positive
    relations_per_object: Positive
    view_page_items: Positive
    message_attachments: Positive
    inline_text_bytes: Positive
    record_bytes: Positive
    long_text_preview_bytes: Positive
    patch_paths: Positive
    reaction_bytes: Positive
    view_page_default: Positive
    view_terms: Positive
    presign_max_age_seconds: Positive
    keypackage_bytes: Positive
    keypackage_upload_batch: Positive
    keypackage_claim_batch: Positive
    welcomes_per_submission: Positive
    welcome_bytes: Positive
    mls_tree_bytes: Positive
    mls_binding_bytes: Positive
    mls_binding_depth: Positive
    mls_binding_items: Positive
    epoch_gap: Positive
    push_route_writes: Positive
    push_target_days: Positive
    push_routes_per_device: Positive
    welcome_page_default: Positive
    welcome_page_max: Positive
    mail_batch: Positive
    mail_bytes: Positive
    mail_page_bytes: Positive


class Server(Table, frozen=True):
    listen: str
    public_urls: tuple[str, ...]
    tls_cert: str
    tls_key: str
    trusted_proxies: tuple[str, ...]
    cors_origins: tuple[str, ...]
    log_level: Literal["debug", "info", "warning", "error"]


class Peer(Table, frozen=True):
    """Another Station. Loading turns `id` into a DID core; with no `url` it is never called."""

    id: str
    url: str = ""


class Access(Table, frozen=True):
    creators: tuple[str, ...] | Literal["anyone", "local"]  # Loading makes these DID cores.
    peers: tuple[Peer, ...]
    push_gateways: tuple[str, ...]


class Realms(Table, frozen=True):
    reserve_percent: Annotated[int, Meta(ge=0, lt=100)]
    settle_above_percent: Percent
    settle_to_percent: Percent
    bundle_lifetime: Seconds
    revocation_index_propagation_max_ms: Count


class Database(Table, frozen=True):
    pool_size: Positive
    reader_idle: Seconds
    busy_timeout: Seconds
    cache_mb: Positive
    reader_cache_mb: Positive
    realm_cache_mb: Size
    projection_cache_mb: Size
    served_snapshots_mb: Size
    wal_mb: Positive


class AdmissionControl(Table, frozen=True):
    enabled: bool
    max_in_flight: Count
    slots_per_connection: Positive
    max_in_flight_per_peer: Count
    acquire_timeout: Seconds
    anonymous_per_second: Count


class Performance(Table, frozen=True):
    max_concurrent_connections: Positive
    max_connections_per_ip: Count
    trim_above_percent: Percent
    trim_to_percent: Percent
    trim_grace: Delay
    connection_timeout_sec: Seconds
    keepalive_timeout: Seconds
    message_timeout_sec: Seconds
    small_body_kb: Positive
    body_budget_mb: Size
    spool_mb: Size
    worker_threads: Positive
    push_timeout: Seconds


class Rate(Table, frozen=True):
    """A bucket as configured. It is on when `rate` is positive, and `burst` 0 means `rate`."""

    rate: int = 0
    burst: Count = 0


class RateLimiting(Table, frozen=True):
    window: Seconds
    max_tracked_peers: Positive
    protocols: dict[str, dict[str, Rate]]  # By family, then kind; only those configured.


class Storage(Table, frozen=True):
    max_storage_gb: Size
    max_messages_per_mailbox: Positive
    max_mailboxes_per_owner: Positive
    mail_quota_mb: Size
    max_mailboxes: Positive
    retention_days: Annotated[float, Meta(gt=0, le=36500)]
    retry_after: Seconds
    sweep_interval: Seconds
    max_blob_mb: Size
    blob_quota_mb: Size
    realm_blob_quota_mb: Size
    presign_default_age: Seconds
    max_keypackages_per_owner: Positive
    keypackage_lifetime: Seconds
    claim_lifetime: Seconds

    @property
    def max_storage_bytes(self) -> int:
        return int(self.max_storage_gb * GIB)


class Subscriptions(Table, frozen=True):
    heartbeat: Seconds
    buffer_kb: Positive
    peer_buffer_mb: Size


class Sessions(Table, frozen=True):
    lifetime: Seconds
    nonce_lifetime: Seconds
    proofs_per_nonce: Positive
    cursor_lifetime: Seconds


class Ops(Table, frozen=True):
    listen: str
    max_connections: Positive
    check_timeout: Seconds
    recent_refusals: Count
    log_summary_interval: Seconds
    drain_delay: Delay
    shutdown_timeout: Delay


class ClientDefaults(Table, frozen=True):
    connect_timeout: Seconds
    timeout: Seconds
    retries: Count
    backoff: Seconds
    max_backoff: Seconds
    invite_lifetime: Seconds


class Tolerance(Struct, frozen=True):
    """How far clocks may disagree in one scenario. Times are in ms, and bounds are inclusive."""

    magnitude: int
    direction: Literal["future_only", "symmetric_not_before_and_expiry"]

    def accepts_start(self, start: int, now: int) -> bool:
        """Whether an `approved_at`, `not_before` or `issued_at` has come."""
        return start <= now + self.magnitude

    def accepts_expiry(self, expires_at: int, now: int) -> bool:
        """Whether an `expires_at` still holds."""
        return expires_at >= now - (0 if self.direction == "future_only" else self.magnitude)


class Settings(Table, frozen=True):
    server: Server
    access: Access
    limits: Limits
    realms: Realms
    database: Database
    admission_control: AdmissionControl
    performance: Performance
    rate_limiting: RateLimiting
    storage: Storage
    subscriptions: Subscriptions
    sessions: Sessions
    ops: Ops
    client: ClientDefaults

    def tolerance(self, scenario_id: str) -> Tolerance:
        """Look up a scenario, such as `ak.time_tolerance.temporal_constraint.v1`."""
        return _tolerances()[scenario_id]


@cache
def document() -> Mapping[str, Any]:
    """The registry file as written. It is shared, so leave it unchanged."""
    text = Path(__file__).with_name("contract-registry.json").read_bytes()
    return msgspec.json.decode(text, type=dict[str, Any])


@cache
def _tolerances() -> dict[str, Tolerance]:
    registry = document()["protocol_time_tolerance_registry"]
    values = {row["tolerance_id"]: row["value"] for row in registry["tolerances"]}
    return {
        row["scenario_id"]: Tolerance(values[row["tolerance_id"]], row["direction"])
        for row in registry["scenarios"]
    }


_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_SPAN = r"([0-9]+(?:\.[0-9]+)?)(ms|s|m|h|d)"


def parse_duration(text: str) -> float:
    """The seconds in a duration such as "500ms" or "1h30m"."""
    if not re.fullmatch(f"(?:{_SPAN})+", text):
        raise ValueError(f'{text!r} is not a duration such as "500ms", "5s" or "1h30m"')
    return sum(float(number) * _UNITS[unit] for number, unit in re.findall(_SPAN, text))


def typed(kind: Any, value: object) -> Any:
    """Check a value as written against its field's type. Raises ValueError."""
    if isinstance(value, str) and kind in (Seconds, Delay):
        value = parse_duration(value)
    return msgspec.convert(value, kind)


@cache
def defaults() -> Settings:
    """The settings of a Station with no preset and no config file."""
    tables = {}
    for name, table in Settings.__annotations__.items():
        entries = document()["tables"][name]["settings"]
        kinds = table.__annotations__
        tables[name] = table(**{key: typed(kinds[key], entries[key]["default"]) for key in entries})
    return Settings(**tables)
