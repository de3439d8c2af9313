"""One device in an encrypted chat: the Station's client on one side, ts-mls on the other."""

from uuid import uuid7

from station.client.mls import message_of

from .engine import MlsError


class Member:
    """`engine` is from `engine.engine()`. `heard` collects (author, text) as `sync` reads.

    The text is None for a message that would not decrypt.
    """

    def __init__(self, client, engine):
        self.client = client
        self.id = client.key.id
        self.device_id = f"ak:device:{uuid7()}"
        self.engine = engine
        self.heard = []
        self.scope = None
        self._position = None  # Of the last entry that the engine has seen.
        self._own = set()  # Our Events that `sync` has yet to pass.

    async def publish(self, count=5):
        """Leave KeyPackages at the Station, so that others can add us while we are away."""
        identity = await self._identity()
        made = [await self.engine("key_package", identity=identity) for _ in range(count)]
        await self.client.keypackages.publish(self.device_id, [m["key_package"] for m in made])

    async def create(self, scope):
        """Encrypt a Realm or a Circle, with ourselves as the only member of its group."""
        made = await self.engine(
            "create",
            identity=await self._identity(),
            group_id=scope.mls.group_id,
            binding=scope.mls.genesis_binding.extension,
        )
        receipt = await scope.mls.create(made["group_info"], made["tree"])
        self.scope, self._position = scope, receipt.position

    async def add(self, *principals):
        """Add every device of these members of the scope, in one Commit."""
        mls = self.scope.mls
        claims = [claim for principal in principals for claim in await mls.claim(principal)]
        await self._commit("add", claims, key_packages=[claim.keypackage for claim in claims])

    async def update(self, remove=()):
        """Replace our keys, and shut out the principals in `remove`."""
        await self._commit("update", remove=list(remove))

    async def join(self, scope):
        """Enter the group by the Welcome that is waiting in our mailbox."""
        mls = scope.mls
        # The loop acknowledges all that it reads: this device is used for nothing else.
        async for delivery in self.client.mail.mailbox(self.device_id).receive(follow=False):
            if mls.is_welcome(delivery):
                welcome = await mls.open_welcome(delivery)
                await self.engine("join", welcome=welcome.message, group_id=mls.group_id)
                self.scope, self._position = scope, welcome.position
        if self.scope is None:
            raise LookupError("nobody has added this device to the group yet")

    async def say(self, text):
        await self.sync()
        encrypted = await self.engine("encrypt", plaintext=text.encode())
        self._own.add((await self.scope.mls.send(encrypted["ciphertext"])).event_id)

    async def sync(self):
        """Give the engine each Commit and message, in the order that the Station gave them."""
        async for entry in self.scope.history(after=self._position):
            if entry.event_id in self._own:
                self._own.remove(entry.event_id)
                if entry.kind == "ak.mls.commit":
                    await self.engine("confirm")
            elif entry.kind == "ak.mls.commit":
                await self.engine("follow", commit=message_of(entry))
            elif message := message_of(entry):
                self.heard.append((entry.author, await self.decrypt(message)))
            self._position = entry.position

    async def decrypt(self, message):
        # The Station can't tell ciphertext from noise, and noise must not end the conversation.
        try:
            return (await self.engine("decrypt", message=message))["plaintext"].decode()
        except MlsError, UnicodeDecodeError:
            return None

    async def _commit(self, operation, claims=(), **arguments):
        # If another Commit wins the epoch this raises epoch_mismatch, and can be called again.
        await self.sync()
        mls = self.scope.mls
        binding = await mls.binding((await self.engine("state"))["epoch"])
        made = await self.engine(operation, binding=binding.extension, **arguments)
        receipt = await mls.commit(binding, made["commit"], made.get("welcome"), claims)
        self._own.add(receipt.event_id)
        await self.sync()

    async def _identity(self):
        signature_key = (await self.engine("signature_key"))["signature_key"]
        return self.client.keypackages.identity(self.device_id, signature_key)
