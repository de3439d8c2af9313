"""Reactions to messages: `scope.reactions`."""

from typing import TYPE_CHECKING, Any

from station.client.errors import verifying
from station.client.results import Entry, Receipt, message_id
from station.realm.reactions import ADD, REMOVE

if TYPE_CHECKING:
    from station.client.scope import Scope

REACTIONS = "/_station/reactions"


class Reactions:
    def __init__(self, scope: Scope) -> None:
        self._scope = scope

    async def add(self, message: str | Entry, key: str, **members: Any) -> Receipt:
        """React with a `key`, such as an emoji. `members` are such as `annotation`."""
        return await self._scope.write(
            ADD, {"target_ref": message_id(message), "key": key, **members}
        )

    async def remove(self, message: str | Entry, key: str) -> Receipt:
        """Take back one's own reaction."""
        return await self._scope.write(REMOVE, {"target_ref": message_id(message), "key": key})

    async def of(self, message: str | Entry) -> dict[str, list[str]]:
        """The `Key.id`s behind each key. A settled message has none."""
        params = {"realm_id": self._scope.realm.id, "message_id": message_id(message)}
        answer = await self._scope.client.call("GET", REACTIONS, params=params)
        with verifying("the list of reactions"):
            return dict(answer["reactions"])
