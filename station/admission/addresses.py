"""Where a request really comes from, and how many are open from there."""

import ipaddress
from collections.abc import Iterable
from contextlib import suppress

from station.config import split_address
from station.registry import Settings

Address = ipaddress.IPv4Address | ipaddress.IPv6Address

# What a provider typically hands to one customer.
_IPV6_SITE_PREFIX = 56


def parse(text: str) -> Address:
    """An address, with an IPv4-mapped one read as the IPv4 that it is. Raises ValueError."""
    address = ipaddress.ip_address(text.partition("%")[0])
    return getattr(address, "ipv4_mapped", None) or address


def is_loopback(host: str) -> bool:
    try:
        return parse(host).is_loopback
    except ValueError:
        return host == "localhost"


def group(address: Address) -> str | None:
    """The name under which an address is counted, or None for loopback, which is exempt."""
    if address.is_loopback:
        return None
    if address.version == 4:
        return str(address)
    return str(ipaddress.IPv6Network((address, _IPV6_SITE_PREFIX), strict=False))


class Addresses:
    """The trusted proxies, and the per-address cap."""

    def __init__(self, settings: Settings) -> None:
        self._proxies = [ipaddress.ip_network(net) for net in settings.server.trusted_proxies]
        self._cap = settings.performance.max_connections_per_ip
        self._open: dict[str, int] = {}

    def is_proxy(self, address: Address) -> bool:
        return any(address in network for network in self._proxies)

    def forwarded(self, proxy: Address, headers: Iterable[str]) -> Address:
        """The client behind a trusted proxy, from its X-Forwarded-For headers.

        Each hop appends to what it was sent, so entries are read from the right, and only
        for as long as the one that wrote them is trusted.
        """
        client = proxy
        for hop in reversed(",".join(headers).split(",")):
            host = hop.strip()
            with suppress(ValueError):  # Some proxies add the port.
                host = split_address(host)[0]
            try:
                client = parse(host)
            except ValueError:
                break
            if not self.is_proxy(client):
                break
        return client

    def enter(self, name: str | None) -> bool:
        """Count one more connection from a group, unless it is at the cap."""
        if name is None or not self._cap:
            return True
        count = self._open.get(name, 0)
        if count < self._cap:
            self._open[name] = count + 1
        return count < self._cap

    def leave(self, name: str | None) -> None:
        if name is not None and self._cap and (count := self._open.pop(name) - 1):
            self._open[name] = count
