"""Simulated MLS members acting through the real client."""

from station.client.mls import Binding
from station.mls.codec import opaque
from station.mls.nodes import GOVERNANCE_BINDING
from tests.mls import simulated as sim


class Person:
    def __init__(self, realm):
        self.realm = realm
        self.client = realm.client
        self.id = self.client.key.id
        self.device = sim.Device(self.client.key)

    async def publish(self, count=1, device=None, **options):
        device = device or self.device
        packages = [device.key_package() for _ in range(count)]
        return await self.client.keypackages.publish(device.id, packages, **options)

    async def deliveries(self):
        return (await self.client.mail.mailbox(self.device.id).read()).deliveries

    async def welcomes(self):
        return [delivery.json for delivery in await self.deliveries()]


class Seat:
    """One person's view of one scope's group. `shared` holds the public state that all agree on."""

    def __init__(self, person, scope, shared=None):
        self.person, self.scope, self.mls = person, scope, scope.mls
        self.shared = shared or {}

    def of(self, person):
        scope = person.realm if self.scope is self.person.realm else None
        return Seat(person, scope or type(self.scope)(person.realm, self.scope.id), self.shared)

    @property
    def group(self):
        return self.shared["group"]

    def draft(self, group_id=None, binding=None, device=None):
        extensions = {GOVERNANCE_BINDING: (binding or self.mls.genesis_binding).extension}
        return (device or self.person.device).found(group_id or self.mls.group_id, extensions)

    async def create(self, **damage):
        group, info = self.draft(**damage)
        receipt = await self.mls.create(info, group.tree.encoded)
        self.shared["group"] = group
        return receipt

    async def prepare(self, claims=(), remove=(), *, stated=None, bound=None, device=None):
        """A submission. `stated` alters the whole binding, and `bound` only its copy in MLS."""
        binding = Binding((await self.mls.binding(self.group.context.epoch)).json | (stated or {}))
        extension = Binding(binding.json | (bound or {})).extension
        proposals = [sim.remove(person.device.index_in(self.group)) for person in remove]
        proposals += [sim.add(claim.keypackage) for claim in claims]
        proposals.append(sim.set_extensions({GOVERNANCE_BINDING: extension}))
        commit = (device or self.person.device).commit(self.group, proposals)
        welcome = sim.welcome(*(claim.keypackage for claim in claims)) if claims else None
        return self.mls.sign_commit(binding, commit, welcome, claims), commit

    async def submit(self, prepared):
        submission, commit = prepared
        receipt = await self.mls.submit(submission)
        self.shared["group"] = sim.advance(self.group, commit)
        return receipt

    async def commit(self, claims=(), remove=(), **damage):
        return await self.submit(await self.prepare(claims, remove, **damage))

    async def claim(self, *people):
        for person in people:
            await person.publish()
        return [claim for person in people for claim in await self.mls.claim(person.id)]

    async def add(self, *people):
        return await self.commit(await self.claim(*people))

    async def send(self):
        epoch = self.group.context.epoch.to_bytes(8)
        body = opaque(self.mls.group_id) + epoch + b"\x01\x00" + opaque(sim.noise()) * 2
        return await self.mls.send(sim.message(2, body))


class Party:
    """`owner` has created a Realm and its group; `seat` is the owner's."""

    @classmethod
    async def start(cls, connect, history=None):
        party = cls()
        party.connect = connect
        options = {"history": history} if history else {}
        party.owner = Person(await (await connect()).create_realm("Secrets", **options))
        party.seat = Seat(party.owner, party.owner.realm)
        await party.seat.create()
        return party

    async def outsider(self):
        return Person(await (await self.connect()).realm(self.owner.realm.id))

    async def member(self, role="writer"):
        """Someone who has joined the Realm, and has no leaf yet."""
        person = await self.outsider()
        await self.owner.realm.members.invite(person.id, role)
        await person.realm.members.join()
        return person

    async def crowd(self, people, devices):
        """Claims on `devices` devices of each of `people` new members."""
        claims = []
        for _ in range(people):
            person = await self.member("reader")
            for _ in range(devices):
                await person.publish(device=sim.Device(person.client.key))
            claims += [(person, claim) for claim in await self.seat.mls.claim(person.id)]
        return claims
