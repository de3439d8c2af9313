"""What a newcomer to the library gets wrong, or reaches for."""

import pytest

import station as package
from station import Client


def test_what_an_app_names_is_importable_from_the_package():
    assert {"BlockingClient", "Realm", "Entry", "Receipt", "keyfile"} <= set(package.__all__)
    for name in package.__all__:
        assert getattr(package, name).__name__.endswith(name)


def test_a_path_is_not_a_key(station):
    with pytest.raises(TypeError, match=r"keyfile\.load"):
        Client(station.url, "me.key")


async def test_what_is_not_a_message_is_named_and_not_sent(realm):
    head = await realm.head()
    for wrong in (5, b"text", None):
        with pytest.raises(TypeError, match=f"not {type(wrong).__name__}"):
            await realm.send(wrong)
    with pytest.raises(TypeError, match="use send"):
        realm.send_many("not a letter at a time")
    assert await realm.head() == head


async def test_an_invited_key_joins_by_the_link(realm, connect, station, make_station):
    guest, link = await connect(station), realm.members.link()
    await realm.members.invite(guest.key, "writer")
    with pytest.raises(ValueError, match="this link is for the Station at"):
        await (await connect(await make_station())).join(link)
    assert (await (await guest.join(str(link))).send("in")).text == "in"
