"""The `station` command in a process of its own."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[2]
COMMAND = (sys.executable, "-m", "station")


def environment(**extra):
    """This checkout on the path, and none of the developer's own settings."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("STATION_")}
    kept.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package starts from bytecode.
    return kept | {"PYTHONPATH": str(ROOT)} | {name: str(value) for name, value in extra.items()}


def run(*args, input=None, env=None, timeout=60):
    """Run a command to its end, and return the CompletedProcess with its output as text."""
    return subprocess.run(
        [*COMMAND, *map(str, args)],
        input=input,
        env=environment(**env or {}),
        capture_output=True,
        encoding="utf-8",
        timeout=timeout,
    )


class Served:
    """A ready `station serve --json`, with `url`, `ops_url`, `service_id` and `data_dir`.

    `config` is the text of its station.toml. Other options go to Popen.
    """

    def __init__(self, data_dir, *args, listen="127.0.0.1:0", config=None, env=None, **options):
        self.data_dir = Path(data_dir)
        if config is not None:
            path = self.data_dir.with_name(self.data_dir.name + ".toml")
            path.write_text(config, encoding="utf-8")
            args = ("--config", path, *args)
        args = ("--data-dir", data_dir, "--listen", listen, "--ops-listen", "127.0.0.1:0", *args)
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self.process = subprocess.Popen(
            [*COMMAND, "serve", "--json", *map(str, args)],
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=environment(**env or {}),
            **options,
        )
        line = self.process.stdout.readline()
        if not line:
            raise AssertionError(f"serve exited with {self.process.wait()}:\n{self.log}")
        ready = json.loads(line)
        self.url, self.ops_url, self.service_id = (
            ready["url"],
            ready["ops_url"],
            ready["service_id"],
        )
        self.listen = self.url.split("://")[1]  # To start again on the same port.

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        self.process.stdout.close()
        self._log.close()

    @property
    def log(self):
        """Standard error so far."""
        self._log.seek(0)
        return self._log.read().decode()

    def stop(self):
        """Ask it to drain, and return its exit status."""
        self.process.terminate()
        return self.process.wait(timeout=60)

    def kill(self):
        self.process.kill()
        self.process.wait()
