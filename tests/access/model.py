"""Who is where, worked out from receipts alone and with none of the Station's code."""

from dataclasses import dataclass, field

from station.wire.schema import principal_of


@dataclass
class Place:
    """The Realm, a Circle or a Sidecar. All that is said in it carries `secret`."""

    id: str
    creator: str
    secret: str
    since_join: bool = False
    pruned: int = 0
    joined: dict = field(default_factory=dict)  # By principal: the position of their join.
    left: dict = field(default_factory=dict)  # By principal: the receipts there were by then.
    receipts: list = field(default_factory=list)
    blobs: list = field(default_factory=list)

    @property
    def noun(self):
        return self.id.split(":")[1]

    def made(self, noun):
        """The IDs of the objects of one sort that were created here."""
        return [r.object_id(noun) for r in self.receipts if r.kind == f"ak.{noun}.create"]


class Model:
    def __init__(self, realm_id, founder, since_join):
        self.realm = Place(realm_id, founder, "said-in-the-realm", since_join, joined={founder: 0})
        self.places = {realm_id: self.realm}

    def floor(self, place, principal):
        """None for a place that the principal may not read."""
        if principal not in self.realm.joined or principal not in place.joined:
            return None
        return max(place.joined[principal] if place.since_join else 0, place.pruned)

    def knows(self, place, principal):
        """Whether the principal may know that the place exists."""
        inside = principal in place.joined or principal == place.creator
        return inside and principal in self.realm.joined

    def take(self, receipt):
        place, payload = self.places[receipt.stream], receipt.payload
        match receipt.kind:
            case "ak.invite.accept":
                place.joined[receipt.author] = receipt.position
            case "ak.member.state" | "ak.circle.member.state":
                self._move(place, principal_of(payload["member_id"]), receipt)
            case "ak.circle.create":
                circle = self._open(receipt, "circle")
                circle.since_join = payload["object"]["history_access"] == "since_join"
            case "ak.sidecar.create":
                self._open(receipt, "sidecar").joined[receipt.author] = 0
            case "ak.circle.history_access":
                self.places[payload["circle_id"]].since_join = True
            case "ak.realm.history_access":
                place.since_join = payload["to"] == "since_join"
            case "ak.x_station.history.prune":
                place.pruned = max(place.pruned, payload["before_position"])
        place.receipts.append(receipt)

    def _open(self, receipt, noun):
        place = Place(receipt.object_id(noun), receipt.author, f"said-in-{len(self.places)}-only")
        self.places[place.id] = place
        return place

    def _move(self, place, principal, receipt):
        if receipt.payload["membership"] == "join":
            place.joined[principal] = receipt.position
            return
        for ended in self.places.values() if place is self.realm else (place,):
            if principal in ended.joined:
                ended.left[principal] = len(ended.receipts)
                if ended.noun != "sidecar":
                    del ended.joined[principal]
