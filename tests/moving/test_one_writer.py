"""Restores and removals around a handoff, after which a Station knows less than it signed."""

from station.api.routes.mirrors import MIRRORS
from station.api.routes.recovery import REOPEN
from station.authority import takeover
from tests.moving.test_handoff import FP, hold
from tests.support import refused


async def unanswered(old, new, realm):
    """Hand a Realm over, and stop the old Station before it hears that the new one governs."""
    reached, release = hold(new, takeover.ACCEPT, answered=True)
    await realm.allow_handoff(new.id)
    await old.begin(realm, new)
    await reached.wait()
    await old.stop()
    release.set()


async def test_a_restored_station_does_not_take_a_realm_over_again(pair, notes, open_at):
    old, new = pair
    await new.back_up()
    await unanswered(old, new, notes)
    await (await open_at(new, notes)).send("signed after the backup")
    await new.restore()
    await old.start()
    assert (await old.ended(notes))["governor"] == new.id
    with refused(FP, "realm_read_only"):
        await (await open_at(new, notes)).send("in the same position")


async def test_nor_does_one_that_has_passed_it_on_and_removed_it(make_sites, connect, open_at):
    first, second, third = await make_sites(3)
    realm = await (await connect(first)).create_realm("Notes")
    await unanswered(first, second, realm)
    await second.hand(await open_at(second, realm), third)
    await second.ask("DELETE", MIRRORS, realm_id=realm.id)
    await first.start()
    await first.ended(realm)
    assert (await second.held(realm))["standing"] != "governing"


async def test_a_removed_realm_is_not_reopened_from_a_stale_mirror(make_sites, connect):
    old, new, stale = await make_sites(3)
    realm = await (await connect(old)).create_realm("Notes")
    await stale.mirror(realm, old)
    await stale.stop()
    await old.hand(realm, new)
    await old.ask("DELETE", MIRRORS, realm_id=realm.id)
    stale.settings["access"]["peers"] = [{"id": old.key.did}]
    await stale.start()
    await old.mirror(realm, stale)
    with refused(FP, "realm_removed"):
        await old.ask("POST", REOPEN, {"realm_id": realm.id})

    await old.mirror(realm, new)
    await new.hand(realm, old)
    await old.back_up()
    await old.restore()
    await old.ask("POST", REOPEN, {"realm_id": realm.id})
    await realm.send("it came back")
