"""Invitation links. One says where a Realm is and lets its holder knock, and gives no more."""

from dataclasses import dataclass
from typing import Self

from station.realm import joining
from station.registry import defaults
from station.wire import ids, schema
from station.wire.canonical import dumps, parse
from station.wire.refusal import Refusal
from station.wire.schema import Closed

_MARK = "/#join="  # In the fragment, which a browser sends to nobody.


class Locator(Closed, frozen=True):
    station_id: schema.DidCore
    realm_id: schema.RealmId
    proof: joining.Link


@dataclass(frozen=True, slots=True)
class Link:
    """`str(link)` is what people pass on, and `Link.parse` reads it."""

    station_id: str
    realm_id: str
    proof: joining.Link
    url: str

    def __str__(self) -> str:
        locator = Locator(self.station_id, self.realm_id, self.proof)
        return self.url + _MARK + ids.b64(dumps(schema.plain(locator)))

    @classmethod
    def parse(cls, text: str) -> Self:
        limits = defaults().limits
        url, _, packed = text.strip().partition(_MARK)
        if len(url + _MARK + packed) > limits.link_chars:
            raise ValueError(f"an invitation link has at most {limits.link_chars} characters")
        try:
            found = schema.convert(parse(ids.unb64(packed), limits), Locator)
        except ValueError, Refusal:
            raise ValueError("this is not an invitation link, or it was cut short") from None
        return cls(found.station_id, found.realm_id, found.proof, url)
