"""Write docs/cli.md from the commands' own help: `python docs/generate_cli.py`."""

from pathlib import Path

import click

from station.cli import SECTIONS, main

PAGE = Path(__file__).with_name("cli.md")
WIDTH = 96
INTRODUCTION = """\
# The command line

<!-- Written by docs/generate_cli.py. -->

[Getting started](getting-started.md) shows these commands at work. This page is their `--help`.

| Where a command takes | Give |
|---|---|
| `REALM`, `CIRCLE` | Its title, its ID, or the start of the ID as listings show it. |
| `PERSON` | A name from `station name`, a did:key, a key as listings shorten it, or `you`. |
| `MESSAGE` | Its position in `station log`, or its ID. |
| A duration | A number and a unit: `90s`, `15m`, `12h`, `30d`. |
| A text `FILE` | UTF-8, with any line endings and byte-order mark. `-` is standard input. |

Results go to standard output, as JSON with `--json`. Advice and progress go to standard error.
Control characters in anyone's text are printed as escapes.

| Exit status | Meaning |
|---|---|
| 0 | Done. |
| 1 | Refused, or the input was bad. The message says why. |
| 2 | Wrong usage. |
| 3 | The Station is out of reach. A write may or may not have landed. |
| 4 | An answer did not verify: another Station, a bad signature, or a log that went backwards. |
| 130 | Ended by Ctrl-C. |

| Variable | Sets |
|---|---|
| `STATION_URL`, `STATION_KEY` | `--url` and `--key`. |
| `STATION_HOME` | Your keys, pins and names. Else `station-client` in your user config folder. |
| `STATION_PASSPHRASE` | The passphrase of an exported key, in place of a prompt. |
| `SSL_CERT_FILE` | The certificates to trust, for a Station with a private authority. |

For tab completion in bash, add `eval "$(_STATION_COMPLETE=bash_source station)"` to `~/.bashrc`.
There are also `zsh_source` and `fish_source`.
"""


def helps(name, parent):
    """The help of a command, and of each one under it."""
    command = parent.command.get_command(parent, name)
    context = click.Context(command, parent, name)
    yield f"```text\n{context.get_help()}\n```\n"
    if isinstance(command, click.Group):
        for child in command.list_commands(context):
            yield f"#### {context.command_path} {child}\n"
            yield from helps(child, context)


def page():
    root = click.Context(main, info_name="station", terminal_width=WIDTH, help_option_names=[])
    parts = [INTRODUCTION, f"```text\n{root.get_help()}\n```\n"]
    for title, section in SECTIONS.items():
        parts.append(f"## {title}\n")
        for name in (name for names in section.values() for name in names):
            parts += [f"### station {name}\n", *helps(name, root)]
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8", newline="\n")
