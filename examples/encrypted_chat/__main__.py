"""An end-to-end encrypted chat between three people, on a Station that lasts as long as the run.

npm ci --prefix examples/encrypted_chat
python -m examples.encrypted_chat
"""

import asyncio
import sys
import tempfile
from contextlib import AsyncExitStack

from station import Client, Key, Station
from station.client.mls import message_of

from .engine import engine, missing
from .member import Member


async def chat(owner, guest, reader):
    names = {owner.id: "owner", guest.id: "guest", reader.id: "reader"}

    async def say(speaker, text, *listeners):
        await speaker.say(text)
        for listener in listeners:
            await listener.sync()
            author, heard = listener.heard[-1]
            print(f"  {names[listener.id]} reads, from {names[author]}: {heard}")

    print("The owner creates a Realm and encrypts it.")
    realm = await owner.client.create_realm("Surprise party")
    await owner.create(realm)

    print("A guest and a reader join the Realm, and leave KeyPackages at the Station.")
    for member, role in ((guest, "writer"), (reader, "reader")):
        await realm.members.invite(member.id, role)
        await member.client.join(realm.id)
        await member.publish()

    print("The owner adds both to the group, and they enter by their Welcomes.")
    await owner.add(guest.id, reader.id)
    for member in (guest, reader):
        await member.join(await member.client.realm(realm.id))
    await say(owner, "Friday at eight?", guest, reader)
    await say(guest, "I'll bring the cake.", owner, reader)

    print("The owner removes the reader, and the group gets new keys.")
    await realm.members.remove(reader.id)
    await owner.update(remove=[reader.id])
    await say(owner, "Make it Saturday.", guest)

    ciphertext = message_of(await anext(realm.history(reverse=True, limit=1)))
    print(f"The Station holds that as {len(ciphertext)} bytes, ending {ciphertext[-8:].hex()}.")
    leaked = await reader.decrypt(ciphertext)
    print(f"Handed those bytes, the reader makes out {leaked or 'nothing'}.")


async def main():
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        station = await enter(Station(folder, listen="127.0.0.1:0"))
        clients = [await enter(Client(station.url, Key.generate())) for _ in range(3)]
        await chat(*[Member(client, await enter(engine())) for client in clients])


if __name__ == "__main__":
    if remedy := missing():
        sys.exit(f"This example needs ts-mls: {remedy}.")
    asyncio.run(main())
