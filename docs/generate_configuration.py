"""Write docs/configuration.md and station.toml from the registry. Run it after changing that."""

import json
import textwrap
from pathlib import Path

from station.registry import document

ROOT = Path(__file__).parent.parent

EXAMPLE_HEAD = """\
# Every setting of a Station, at its default. Copy this file into the data folder, or name it
# with --config, and uncomment what you want to change. A duration is a number of seconds or a
# string such as "500ms", "5s" or "1h30m".
"""

BUCKET_EXAMPLE = """\
# protocols.msa.requests = { rate = 6000, burst = 12000 }
# protocols.sda.write = { rate = 600 }"""

PAGE_HEAD = """\
# Configuration

<!-- Written by generate_configuration.py from station/contract-registry.json. -->

A Station needs no configuration. Settings are laid over one another, weakest first:

1. the defaults on this page;
2. a [preset](#presets), named by `--preset`;
3. the config file: `--config FILE`, or else `station.toml` in the data folder;
4. flags such as `--listen`, or `overrides=` when embedded.

Each layer changes only the keys that it names. [station.toml](../station.toml) is a commented
example. An unknown key, a wrong type or a raised protocol limit stops start-up with one line that
names the file and the key. A duration is a number of seconds or a string such as `"500ms"`, `"5s"`
or `"1h30m"`.

```toml
[server]
listen = "0.0.0.0:7420"
public_urls = ["https://station.example"]

[limits]
event_bytes = 65536

[rate_limiting]
protocols.msa.requests = { rate = 6000, burst = 12000 }
```
"""

BUCKETS = """\
A bucket belongs to one key, starts full, and gains `rate` tokens each `window` up to `burst`. A
request costs one token. `rate = 0` leaves the bucket as the weaker layers set it. The older keys
`window_minutes` (for `window`) and `max_requests_per_window = N` (for `mta`, with rate N and burst
2N) are understood, and lose to the newer ones.
"""


def table(heading, rows):
    lines = [heading, ["---"] * len(heading), *rows]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


def example():
    parts = [EXAMPLE_HEAD]
    for name, group in document()["tables"].items():
        lines = [f"# {group['description']}", f"[{name}]"]
        for key, entry in group["settings"].items():
            lines += ["", *("## " + line for line in textwrap.wrap(entry["description"], 96))]
            default = f"# {key} = {json.dumps(entry['default'])}"
            lines.append(BUCKET_EXAMPLE if key == "protocols" else default)
        parts.append("\n".join(lines) + "\n")
    return "\n\n".join(parts)


def page():
    registry = document()
    parts = [PAGE_HEAD]
    for name, group in registry["tables"].items():
        rows = [
            [f"`{key}`", f"`{json.dumps(entry['default'])}`", entry["description"]]
            for key, entry in group["settings"].items()
        ]
        parts += [f"## `[{name}]`\n\n{group['description']}\n"]
        parts += [table(["Key", "Default", "Meaning"], rows)]
    buckets = [
        [f"`{name}`", ", ".join(f"`{kind}`" for kind in family["kinds"]), family["description"]]
        for name, family in registry["bucket_families"].items()
    ]
    parts += ["## Buckets\n", BUCKETS, table(["Name", "Kinds", "Charged by"], buckets)]
    presets = [
        [f"`{name}`", preset["description"], changes(preset["settings"])]
        for name, preset in registry["presets"].items()
    ]
    parts += ["## Presets\n", table(["Preset", "For", "Changes"], presets)]
    time = registry["protocol_time_tolerance_registry"]
    values = {row["tolerance_id"]: row["value"] for row in time["tolerances"]}
    scenarios = [
        [f"`{row['scenario_id']}`", f"{values[row['tolerance_id']]} ms", f"`{row['comparison']}`"]
        for row in time["scenarios"]
    ]
    parts += ["## Time tolerances\n\nThe protocol fixes these.\n"]
    parts += [table(["Scenario", "T", "Accepted when"], scenarios)]
    return "\n".join(parts)


def changes(layer):
    return ", ".join(
        f"`{name}.{key} = {json.dumps(value)}`"
        for name, values in layer.items()
        for key, value in values.items()
    )


def files():
    return {ROOT / "station.toml": example(), ROOT / "docs" / "configuration.md": page()}


if __name__ == "__main__":
    for path, text in files().items():
        path.write_text(text, encoding="utf-8", newline="\n")
