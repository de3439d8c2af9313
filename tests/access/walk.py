"""Random things that users do. Most are allowed, and the rest are refused as they happen to be."""

from station import Key
from station.client.circles import Circle
from station.client.scope import Scope
from tests.access.helpers import key
from tests.access.model import Model

ALL_HISTORY = "all_history_for_current_members"
TITLE = "titled-for-insiders"
STEPS = {}  # How often each is taken.


def step(weight):
    def add(method):
        STEPS[method] = weight
        return method

    return add


class Walk:
    """`handles` are each user's handle on the Realm, and the first user owns it."""

    def __init__(self, random, realm, since_join, users):
        self.random = random
        self.keys = [key(realm), *(Key.generate() for _ in range(users - 1))]
        self.model = Model(realm.id, key(realm).id, since_join)
        self.handles = {}

    async def sign_in(self, station, connect):
        for user in self.keys:
            realm = await (await connect(station, user)).realm(self.model.realm.id)
            realm.verifier.receipt = self._recording(realm.verifier.receipt)
            self.handles[user.id] = realm

    def _recording(self, verify):
        async def receipt(event, answer):
            verified = await verify(event, answer)
            self.model.take(verified)
            return verified

        return receipt

    def scope(self, user, place):
        realm = self.handles[user]
        if place is self.model.realm:
            return realm
        return (Circle if place.noun == "circle" else Scope)(realm, place.id)

    def choose(self):
        """A step, and the place and the user to take it."""
        (chosen,) = self.random.choices(list(STEPS), list(STEPS.values()))
        place = self.random.choice([self.model.realm, *self.model.places.values()])
        inside = [user for user in self.handles if self.model.knows(place, user)]
        return chosen, place, self.usually(inside, list(self.handles))

    def usually(self, fitting, others):
        return self.random.choice(fitting if fitting and self.random.random() < 0.9 else others)

    def target(self, place, noun):
        """An object of this place, or now and then of another."""
        everywhere = [found for other in self.model.places.values() for found in other.made(noun)]
        return self.usually(place.made(noun), everywhere or [place.id])

    @property
    def owner(self):
        return self.handles[self.keys[0].id]

    def anyone(self):
        return self.random.choice(self.keys).id

    def text(self, place):
        return place.secret + self.random.choice(['é"\\\n', "😀", "x" * 3000, "x" * 9000])

    @step(8)
    async def come(self, scope, place):
        outside = [user for user in self.handles if user not in self.model.realm.joined]
        user = self.usually(outside, list(self.handles))
        inviter = self.usually([self.owner], [scope.realm]).members
        role = self.random.choice(["reader", "writer", "writer", "admin", "admin", "owner"])
        if self.random.random() < 0.5:
            await inviter.invite(user, role)
            await self.handles[user].members.join()
        else:
            await self.handles[user].members.knock(inviter.link())
            await inviter.admit(user, role)

    @step(2)
    async def go(self, scope, place):
        user, members = self.anyone(), scope.realm.members
        match self.random.choice(["leave", "remove", "ban"]):
            case "leave":
                await members.leave()
            case "remove":
                await members.remove(user)
            case "ban":
                await members.ban(user)
                await members.unban(user)

    @step(4)
    async def grant(self, scope, place):
        on = place.id if place.noun == "circle" else ()
        what = ["ak.circle.manage", "ak.circle.member.manage"] if on else "writer"
        await scope.realm.grants.give(self.anyone(), what, on=on, delegable=True)

    @step(2)
    async def revoke(self, scope, place):
        held = await scope.realm.grants.of(self.anyone())
        if held:
            await scope.realm.grants.revoke(min(held, key=lambda g: g.revision["stream_position"]))

    @step(3)
    async def open_circle(self, scope, place):
        members = [user for user in self.model.realm.joined if self.random.random() < 0.4]
        await scope.realm.circles.create(
            f"{TITLE}-{len(self.model.places)}-only",
            members,
            join_rule=self.random.choice(["invite", "knock", "public"]),
            history=self.random.choice([ALL_HISTORY, "since_join"]),
            listed=self.random.random() < 0.3,
        )

    @step(2)
    async def open_sidecar(self, scope, place):
        await scope.realm.sidecar()

    @step(8)
    async def change_circle(self, scope, place):
        if place.noun == "circle":
            on_others = ["add", "add", "add", "remove", "ban"]
            verb = self.random.choice([*on_others, "join", "knock", "leave", "hide_history"])
            await getattr(scope, verb)(*[self.anyone()] * (verb in on_others))

    @step(1)
    async def archive_circle(self, scope, place):
        if place.noun == "circle":
            await scope.archive()
            await self.random.choice([scope.restore, scope.restore, scope.tombstone])()

    @step(1)
    async def change_history(self, scope, place):
        await scope.realm.admin.set_history(self.random.choice([ALL_HISTORY, "since_join"]))

    @step(20)
    async def send(self, scope, place):
        await scope.send(self.text(place))

    @step(3)
    async def revise(self, scope, place):
        await scope.revise(self.target(place, "message"), self.text(place))

    @step(3)
    async def redact(self, scope, place):
        await scope.redact(self.target(place, "message"), reason=place.secret)

    @step(3)
    async def react(self, scope, place):
        await scope.reactions.add(self.target(place, "message"), place.secret)

    @step(6)
    async def create_record(self, scope, place):
        await scope.records.create("task", {"note": place.secret})

    @step(3)
    async def update_record(self, scope, place):
        await scope.records.update(self.target(place, "morph"), {"more": place.secret})

    @step(2)
    async def delete_record(self, scope, place):
        await scope.records.delete(self.target(place, "morph"))

    @step(5)
    async def relate(self, scope, place):
        other = self.random.choice([place, *self.model.places.values()])
        source, target = self.target(place, "morph"), self.target(other, "morph")
        await scope.relations.create(source, "references", target, fields={"why": place.secret})

    @step(2)
    async def arrange(self, scope, place):
        await scope.views.create(place.secret, {"object_types": ["morph"]})
        await scope.spaces.create(place.secret)

    @step(3)
    async def attach(self, scope, place):
        content = f"{place.secret} {len(place.blobs)}".encode()
        place.blobs.append(await scope.blobs.upload(content, filename=place.secret))
        await scope.send(place.secret, blob_refs=[place.blobs[-1].ref])

    @step(2)
    async def settle(self, scope, place):
        await scope.settle(self.random.randint(0, await scope.head() + 1))

    @step(2)
    async def prune(self, scope, place):
        await scope.prune(self.random.randint(0, (await scope.head() + 1) // 2))
