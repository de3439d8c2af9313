"""The names that a listener answers to. Refusing others stops DNS rebinding and relayed proofs."""

import socket
from collections.abc import Sequence
from contextlib import suppress
from urllib.parse import urlsplit

from aiohttp import web

from station.admission import addresses

_FORWARDING = ("Forwarded", "Via", "X-Real-IP")
_DEFAULT_PORTS = {"http": 80, "https": 443}


def is_forwarded(request: web.BaseRequest) -> bool:
    """Whether a request says that it came through a proxy."""
    headers = request.headers
    return any(name in headers for name in _FORWARDING) or any(
        name.lower().startswith("x-forwarded-") for name in headers
    )


def _split(url: str) -> tuple[str, str, int | None, str]:
    """Scheme, host, port and path, each spelt one way; all empty if it is no plain URL."""
    try:
        parts = urlsplit(url)
        port = parts.port or _DEFAULT_PORTS.get(parts.scheme)
    except ValueError:
        return "", "", None, ""
    if parts.username is not None or parts.query or parts.fragment:
        return "", "", None, ""
    return parts.scheme, (parts.hostname or "").removesuffix("."), port, parts.path


class Names:
    def __init__(self, listen_host: str, public_urls: Sequence[str] = ()) -> None:
        machine = socket.gethostname().lower().removesuffix(".local")
        self._local = {"localhost", machine, f"{machine}.local", listen_host.lower()}
        self._public = {_split(url): url for url in public_urls}
        self.prefixes = {"", *(path for *_, path in self._public)}

    def is_host(self, request: web.BaseRequest) -> bool:
        """Whether the Host header names this listener. A forwarded port may differ."""
        _, host, _, path = _split(f"//{request.headers.get('Host', '')}")
        arrived_on, *_ = request.get_extra_info("sockname", ("",))
        named = self._is_local(host, arrived_on) or any(host == url[1] for url in self._public)
        return named and not path

    def is_url(self, url: str, path: str, request: web.BaseRequest) -> bool:
        """Whether `url` is `path` on this very listener, and not on another port of its host."""
        scheme, host, port, full_path = _split(url)
        if not full_path.endswith(path):
            return False
        prefix = full_path.removesuffix(path)
        if (scheme, host, port, prefix) in self._public:
            return True
        arrived_on, own_port, *_ = request.get_extra_info("sockname", ("", 0))
        direct = (scheme, port) == (request.scheme, own_port) and prefix in self.prefixes
        return direct and self._is_local(host, arrived_on)

    def base_url(self, request: web.BaseRequest) -> str:
        direct = f"{request.scheme}://{request.host}"
        host = _split(direct)[1]
        if not is_forwarded(request) and self.is_url(f"{direct}/", "/", request):
            return direct
        matching = (url for parts, url in self._public.items() if parts[1] == host)
        return next(matching, next(iter(self._public.values()), direct))

    def _is_local(self, host: str, arrived_on: str) -> bool:
        with suppress(ValueError):
            address = addresses.parse(host)
            if address.is_loopback or address == addresses.parse(arrived_on):
                return True
        return host in self._local
