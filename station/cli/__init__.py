"""The `station` command.

A command's module imports all but click and `cli.common` lazily, so that help answers at once.
"""

from importlib import import_module
lazy from difflib import get_close_matches

import click

# Each section of the help: module -> the commands that it defines, as attributes of their name.
SECTIONS: dict[str, dict[str, tuple[str, ...]]] = {
    "Everyday use": {
        "realms": ("realm",),
        "messages": ("send", "edit", "redact"),
        "reading": ("log",),
        "records": ("record",),
        "blobs": ("blob",),
    },
    "People": {
        "people": ("invite", "join", "leave", "member"),
        "grants": ("grant",),
        "circles": ("circle",),
    },
    "Making room": {
        "room": ("usage", "settle", "retention", "prune"),
    },
    "Keys and Stations": {
        "keys": ("key", "name"),
        "recovery": ("recovery",),
        "stations": ("status", "trust", "token"),
    },
    "Running a Station": {
        "serve": ("serve",),
        "configs": ("config",),
        "explaining": ("explain",),
    },
    "Other Stations": {
        "mirroring": ("mirror",),
        "handing": ("handoff",),
    },
    "Proof and backup": {
        "proofs": ("verify", "export", "checkpoint"),
        "backups": ("backup", "restore", "import", "reopen", "successor"),
    },
}
_SHARED_OPTIONS = ("--url", "--key", "--json", "--data-dir")
_MODULES = {
    name: module
    for section in SECTIONS.values()
    for module, names in section.items()
    for name in names
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        command: click.Command = getattr(
            import_module(f"{__name__}.{_MODULES[cmd_name]}"), cmd_name
        )
        return command

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        first = args[0].partition("=")[0] if args and not ctx.resilient_parsing else None
        if first in _SHARED_OPTIONS:
            ctx.fail(f"Put {first} after the command.")
        return super().parse_args(ctx, [*args[1:], "--help"] if first == "help" else args)

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except click.NoSuchOption as error:
            if ctx.invoked_subcommand in ("send", "edit") and not error.possibilities:
                advice = "Put -- before text that starts with a dash."
                raise click.UsageError(f"{error.message} {advice}", error.ctx) from None
            raise

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        unknown = args[0] not in _MODULES and not ctx.resilient_parsing
        if unknown and (close := get_close_matches(args[0], _MODULES, n=1)):
            ctx.fail(f"No such command {args[0]!r}. Did you mean {close[0]!r}?")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, _MODULES))
        for title, section in SECTIONS.items():
            commands = {n: self.get_command(ctx, n) for names in section.values() for n in names}
            with formatter.section(title):
                formatter.write_dl(
                    [(n.ljust(width), c.get_short_help_str(66)) for n, c in commands.items() if c]
                )


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="station", message="station %(version)s")
def main() -> None:
    """Run an Arkret Station, and keep signed, verifiable logs in it.

    \b
    Start one:          station serve
    Then, beside it:    station realm create Notes
                        station send Notes "hello"
                        station log Notes
    """
