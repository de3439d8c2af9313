import asyncio
from uuid import uuid7

from station.store import mail
from station.wire.ids import b64
from tests.support import collect

DAY = 86_400_000


def new_device():
    return f"ak:device:{uuid7()}"


async def admitted(realm, client):
    """The client's handle on `realm`, once it has been invited and has joined."""
    await realm.members.invite(client.key.id)
    return await client.join(realm.id)


async def waiting(box):
    """The text of what is in the first page of a mailbox."""
    return [delivery.text for delivery in (await box.read()).deliveries]


async def drain(box):
    return [delivery.text for delivery in await collect(box.receive(follow=False))]


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.01)


def item(client, box, content=b"hello", **members):
    """A message as it goes on the wire."""
    address = {"principal_id": client.key.id, "device_id": box.device_id}
    return {"message_id": str(uuid7()), **address, "content_b64": b64(content), **members}


def welcome(realm, client, device_id, content=b"welcome"):
    """As much of a Welcome as a mailbox looks at. tests/mls sends real ones."""
    return {
        "welcome_id": f"ak:mls_welcome_delivery:{uuid7()}",
        "realm_id": realm.id,
        "recipient_actor_id": client.actor,
        "recipient_endpoint": {"kind": "device", "device_id": device_id},
        "ciphertext_b64": b64(content),
        "producer_proof": {"verification_method": realm.client.key.method},
    }


async def queue(station, *welcomes):
    realm_id = welcomes[0]["realm_id"]
    await station.authority.core.write(lambda txn: mail.import_welcomes(txn, realm_id, welcomes))
