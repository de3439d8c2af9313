"""An independent RFC 9420 implementation, ts-mls, driven through a Station."""

import subprocess
import sys

import pytest

from examples.encrypted_chat.engine import FOLDER, MlsError, engine, missing
from examples.encrypted_chat.member import Member
from station.client.mls import message_of
from station.wire.ids import b64
from tests.support import collect, refused

pytestmark = pytest.mark.skipif(bool(missing()), reason=f"needs ts-mls: {missing()}")


async def agree(epoch, *members):
    """Each member's own tree and transcript are the Station's."""
    public = await members[0].scope.mls.public_state()
    assert public.epoch == epoch
    for member in members:
        await member.sync()
        assert await member.engine("state") == {
            "epoch": epoch,
            "tree_hash": public.tree_hash,
            "transcript_hash": public.transcript_hash,
            "members": [each.id for each in members],
        }


def on_disk(folder, text):
    """Whether a file holds the text, as it is or in base64 at any alignment."""
    data = text.encode()
    forms = [data, *(b64(data[skip:])[:-2].encode() for skip in range(3))]
    files = [path.read_bytes() for path in folder.rglob("*") if path.is_file()]
    return any(form in content for form in forms for content in files)


async def test_a_group_lives_its_whole_life_on_the_station(serve, connect, stack):
    served = serve()
    owner, guest, leaver = [
        Member(await connect(served), await stack.enter_async_context(engine())) for _ in range(3)
    ]
    said = []

    async def say(speaker, *listeners):
        said.append(f"secret number {len(said)}, for members only")
        await speaker.say(said[-1])
        for listener in listeners:
            await listener.sync()
            assert listener.heard[-1] == (speaker.id, said[-1])

    realm = await owner.client.create_realm("A title that is in the clear")
    await owner.create(realm)
    await agree(0, owner)
    await say(owner)

    for member in (guest, leaver):
        await realm.members.invite(member.id)
        await member.client.join(realm.id)
        await member.publish(2)
    await owner.add(guest.id, leaver.id)
    for member in (guest, leaver):
        assert await member.client.keypackages.available() == {member.device_id: 1}
        await member.join(await member.client.realm(realm.id))
    await agree(1, owner, guest, leaver)
    await say(owner, guest, leaver)
    await say(leaver, owner, guest)

    for epoch, member in enumerate((guest, leaver), start=2):
        await member.update()
        await agree(epoch, owner, guest, leaver)
    await say(guest, owner, leaver)

    # Noise from a member is passed over, and the conversation goes on.
    noise = (await guest.engine("encrypt", plaintext=b"noise"))["ciphertext"]
    await guest.scope.mls.send(noise[:-16] + bytes(16))
    await say(guest, owner, leaver)
    assert owner.heard[-2] == (guest.id, None)

    await realm.members.remove(leaver.id)
    with refused("failed_precondition", "epoch_update_required"):
        await owner.say("too soon: the leaver still has the keys")
    before = await realm.head()
    await owner.update(remove=[leaver.id])
    await agree(4, owner, guest)
    await say(owner, guest)
    await say(guest, owner)

    # The Station serves the leaver nothing more, and a copy from elsewhere is of no use either.
    with refused("not_found"):
        await leaver.sync()
    removal, *later = map(message_of, await collect(realm.history(after=before)))
    await leaver.engine("follow", commit=removal)
    assert len(later) == 2
    for message in later:
        with pytest.raises(MlsError):
            await leaver.engine("decrypt", message=message)

    served.kill()  # The WAL stays, to be searched too.
    assert on_disk(served.data_dir, "A title that is in the clear")
    assert [text for text in said if on_disk(served.data_dir, text)] == []


def test_the_example_runs():
    command = [sys.executable, "-m", "examples.encrypted_chat"]
    done = subprocess.run(command, cwd=FOLDER.parents[1], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert "guest reads, from owner: Make it Saturday." in done.stdout
    assert done.stdout.endswith("the reader makes out nothing.\n")
