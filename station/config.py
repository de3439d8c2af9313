"""Lay a deployment's choices over the registry: defaults, preset, config file, overrides."""

import ipaddress
import os
import re
import tomllib
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
lazy from difflib import get_close_matches

from msgspec.structs import replace

from station.registry import Peer, Rate, Seconds, Settings, defaults, document, typed

CONFIG_NAME = "station.toml"

# Older spellings in [rate_limiting], each of which loses to the newer one.
_LEGACY = ("window_minutes", "max_requests_per_window")


class StartupError(Exception):
    """A reason not to start, as one line that gives the cause and then the remedy."""

    def __init__(self, cause: str, remedy: str = "") -> None:
        super().__init__(f"{cause}; {remedy}" if remedy else cause)


def load(
    config: str | os.PathLike[str] | None = None,
    *,
    preset: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    data_dir: Path | None = None,
) -> Settings:
    """Build the settings. With no `config`, a station.toml in `data_dir` is read if it is there.

    `overrides` has the shape of the file: `{"limits": {"event_bytes": 4096}}`.
    """
    settings = defaults()
    if preset is not None:
        presets = document()["presets"]
        if preset not in presets:
            raise StartupError(f"there is no preset {preset!r}", f"use one of {', '.join(presets)}")
        settings = overlay(settings, presets[preset]["settings"], f"preset {preset}")
    if config is None and data_dir is not None and os.path.lexists(data_dir / CONFIG_NAME):
        config = data_dir / CONFIG_NAME
    if config is not None:
        path = Path(config)
        settings = overlay(settings, _read(path), str(path), path.parent)
    return overlay(settings, overrides or {}, "settings")


def overlay(
    settings: Settings, layer: Mapping[str, Any], source: str, folder: Path = Path()
) -> Settings:
    """Replace the settings that `layer` names. Its file paths are relative to `folder`."""
    try:
        for name, values in layer.items():
            _known("", name, Settings.__struct_fields__)
            table = _overlay_table(name, getattr(settings, name), _table(name, values), folder)
            settings = replace(settings, **{name: table})
    except StartupError as error:
        raise StartupError(f"{source}: {error}") from None
    return settings


def split_address(address: str) -> tuple[str, int]:
    """The host and port of "HOST:PORT" or "[IPV6]:PORT". Raises ValueError."""
    match = re.fullmatch(r"(?:\[([^\]\s]+)\]|([^:\s/]+)):([0-9]{1,5})", address)
    if not match or int(match[3]) > 0xFFFF:
        raise ValueError(f"{address!r} is not HOST:PORT, such as 127.0.0.1:8000 or [::1]:8000")
    return match[1] or match[2], int(match[3])


def _read(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise StartupError(f"cannot read {path}: {error.strerror}", "check the path") from None
    except UnicodeDecodeError:
        raise StartupError(f"{path} is not UTF-8 text", "save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise StartupError(f"{path} is not valid TOML: {error}", "correct that line") from None


def _overlay_table(name: str, table: Any, values: Mapping[str, Any], folder: Path) -> Any:
    kinds = type(table).__annotations__
    if name == "rate_limiting":
        values = _without_legacy(values)
    for key, value in values.items():
        _known(f"{name}.", key, kinds)
        where = f"{name}.{key}"
        if where == "rate_limiting.protocols":
            value = _overlay_buckets(table.protocols, _table(where, value))
        elif where in ("server.tls_cert", "server.tls_key"):
            value = _checked(where, str, os.fspath(value) if isinstance(value, Path) else value)
            value = value and str(folder / value)
        else:
            value = _checked(where, kinds[key], value)
        if name == "limits" and value > (most := getattr(defaults().limits, key)):
            raise StartupError(f"{where} is a protocol limit", f"set it to {most} or less")
        table = replace(table, **{key: value})
    return table


def _without_legacy(values: Mapping[str, Any]) -> dict[str, Any]:
    current = {key: value for key, value in values.items() if key not in _LEGACY}
    if "window_minutes" in values:
        minutes = _checked("rate_limiting.window_minutes", Seconds, values["window_minutes"])
        current.setdefault("window", minutes * 60)
    if "max_requests_per_window" in values:
        where = "rate_limiting.max_requests_per_window"
        rate = _checked(where, int, values["max_requests_per_window"])
        legacy = {"mta": {"requests": {"rate": rate, "burst": max(0, 2 * rate)}}}
        protocols = _table("rate_limiting.protocols", current.get("protocols", {}))
        current["protocols"] = {**legacy, **protocols}
    return current


def _overlay_buckets(
    earlier: Mapping[str, Mapping[str, Rate]], layer: Mapping[str, Any]
) -> dict[str, dict[str, Rate]]:
    families = document()["bucket_families"]
    merged = {family: dict(kinds) for family, kinds in earlier.items()}
    for family, kinds in layer.items():
        _known("rate_limiting.protocols.", family, families)
        prefix = f"rate_limiting.protocols.{family}"
        for kind, values in _table(prefix, kinds).items():
            _known(f"{prefix}.", kind, families[family]["kinds"])
            for key in _table(f"{prefix}.{kind}", values):
                _known(f"{prefix}.{kind}.", key, Rate.__struct_fields__)
            bucket = _checked(f"{prefix}.{kind}", Rate, values)
            if bucket.rate:  # Zero means unset: the earlier layer's bucket stays.
                merged.setdefault(family, {})[kind] = bucket
    return merged


def _table(where: str, value: object) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        raise StartupError(f"{where} must be a table", f"write its keys under [{where}]")
    return value


def _known(prefix: str, key: str, names: Collection[str]) -> None:
    if key in names:
        return

    # A right name under the wrong heading is as common as a misspelling.
    homes = [name for name, table in document()["tables"].items() if key in table["settings"]]
    nearest = get_close_matches(str(key), list(names), n=1, cutoff=0)[0]
    meant = f"{homes[0]}.{key}" if homes else prefix + nearest
    raise StartupError(f"unknown key {prefix + str(key)!r}", f"did you mean {meant}?")


def _checked(where: str, kind: Any, value: object) -> Any:
    try:
        result = typed(kind, value)
        if check := _CHECKS.get(where):
            return check(result)
    except ValueError as error:
        raise StartupError(f"{where} can't be {value!r}", str(error)) from None
    return result


def _address(text: str) -> str:
    split_address(text)
    return text


def _url(text: str) -> str:
    parts = urlsplit(text)
    plain = re.fullmatch(r"[!-~]+", text) and not (parts.query or parts.fragment or parts.username)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or not plain:
        raise ValueError(f"{text!r} is not a plain URL such as https://station.example/prefix")
    return text


def _base_url(text: str) -> str:
    return _url(text).rstrip("/")


def _origin(text: str) -> str:
    if not re.fullmatch(r"[a-z][a-z0-9+.-]*://[^/\s*]+", origin := text.rstrip("/").lower()):
        raise ValueError(f"{text!r} is not an origin such as https://app.example, with no path")
    return origin


def _network(text: str) -> str:
    return str(ipaddress.ip_network(text, strict=False))


def _identity(text: str) -> str:
    match = re.fullmatch(r"(?:did|ak:did_core):key:(z6Mk[1-9A-HJ-NP-Za-km-z]{44})", text)
    if not match:
        raise ValueError(f"{text!r} is not an identity such as did:key:z6Mk...")
    return f"ak:did_core:key:{match[1]}"


def _peer(peer: Peer) -> Peer:
    return Peer(_identity(peer.id), peer.url and _base_url(peer.url))


def _each(check: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda items: items if isinstance(items, str) else tuple(map(check, items))


# What a type can't say. Each returns the value in the form that the code compares.
_CHECKS: dict[str, Callable[[Any], Any]] = {
    "server.listen": _address,
    "server.public_urls": _each(_base_url),
    "server.trusted_proxies": _each(_network),
    "server.cors_origins": _each(_origin),
    "access.creators": _each(_identity),
    "access.peers": _each(_peer),
    "access.push_gateways": _each(_url),
    "ops.listen": lambda text: text and _address(text),
}
