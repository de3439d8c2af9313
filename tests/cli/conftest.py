"""People at terminals: each has a home folder, and runs the real commands against one Station."""

import json

import pytest
from click.testing import CliRunner

from station import Station
from station.cli import main


class User:
    """`user("send", "Notes", "hi")` runs a command, checks its status, and gives its Result."""

    def __init__(self, home, url):
        self.home = home
        self.env = {
            "STATION_HOME": str(home),
            "STATION_URL": url,
            "STATION_KEY": None,
            "STATION_PASSPHRASE": "correct horse",
        }

    def __call__(self, *args, status=0, input=None, **env):
        result = CliRunner().invoke(
            main, list(map(str, args)), input, self.env | env, catch_exceptions=False, color=True
        )
        assert result.exit_code == status, result.output
        return result

    def json(self, *args):
        return json.loads(self(*args, "--json").stdout)

    def fails(self, *args, status=1, **options):
        """The message of a command that must fail."""
        return self(*args, status=status, **options).stderr

    def log(self, *args):
        return [json.loads(line) for line in self("log", *args, "--json").stdout.splitlines()]

    def texts(self, *args):
        return [entry["text"] for entry in self.log(*args)]

    @property
    def did(self):
        return self("key", "show").stdout.strip()


@pytest.fixture(scope="module")
def station(tmp_path_factory):
    with Station.background(tmp_path_factory.mktemp("data"), listen="127.0.0.1:0") as station:
        yield station


@pytest.fixture
def user(station, tmp_path):
    return lambda name, url=station.url: User(tmp_path / name, url)


@pytest.fixture
def owner(user):
    """Has created the Realm "Notes"."""
    owner = user("owner")
    owner("realm", "create", "Notes")
    return owner


@pytest.fixture
def guest(user, owner):
    """A writer in "Notes", whom the owner calls "guest"."""
    guest = user("guest")
    guest("join", owner("invite", "Notes", guest.did, "--name", "guest").stdout)
    return guest
