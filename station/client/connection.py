"""One key's HTTP conversation with one Station: pinning, sign-in, problems and retries."""

import asyncio
import ssl
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from typing import Any

import aiohttp
import msgspec
from yarl import URL

from station import trust
from station.client.errors import Unreachable, Unverified, WrongStation, verifying
from station.client.pacing import Pacer, rate_limited
from station.client.values import salt
from station.registry import ClientDefaults, Limits, defaults
from station.wire import keys
from station.wire.canonical import Json, dumps, loads
from station.wire.ids import b64
from station.wire.keys import Key
from station.wire.refusal import Code, Refusal

DESCRIBE = "/_arkret/describe"
SESSIONS = "/_station/sessions"
_JSON = {"Content-Type": "application/json"}
_LAPSED = (Code.UNAUTHENTICATED, Code.AUTH_EXPIRED)
_GATEWAY_FAILURES = (502, 503, 504)


def station_url(text: str) -> str:
    """A Station's URL in one spelling, with no final slash."""
    url = URL(text)
    if url.scheme not in ("http", "https") or not url.host or url.query_string or url.user:
        raise ValueError(f"{text!r} is not a Station's URL, such as http://host:port")
    return str(url.with_fragment(None)).rstrip("/")


def session_proof(key: Key, htu: str, nonce: str) -> str:
    """The DPoP proof (RFC 9449) that signs `key` in at the URL `htu`."""
    jwk = {"kty": "OKP", "crv": "Ed25519", "x": b64(key.public)}
    header = {"typ": "dpop+jwt", "alg": "Ed25519", "jwk": jwk}
    claims = {"jti": salt(), "iat": int(time.time()), "htm": "POST", "htu": htu, "nonce": nonce}
    signed = f"{b64(dumps(header))}.{b64(dumps(claims))}"
    return f"{signed}.{b64(key.sign(signed.encode()))}"


class Connection:
    """`call` and `request` are the two ways to the Station. Both open and sign in as needed."""

    def __init__(
        self,
        url: str,
        key: Key,
        station_id: str | None,
        options: ClientDefaults,
        tls: ssl.SSLContext | None = None,
    ) -> None:
        self.url = station_url(url)
        self.key = key
        self.options = options
        self.station_id = station_id and keys.core_of(station_id)  # Once set, never changed.
        self.description: Json = {}
        self.limits: Limits = defaults().limits  # The Station's own, once it has described them.
        # Given a refusal, finds the connection that the request should go on to, if any.
        self.onward: Callable[[Refusal], Awaitable[Connection | None]] | None = None
        self.tls = tls
        self._http: aiohttp.ClientSession | None = None
        self._closed = False
        self._token: str | None = None
        self._signing_in = asyncio.Lock()
        # Requests that met a rate limit go on one at a time, so each token wakes only one.
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def close(self) -> None:
        self._closed = True
        if self._http:
            await self._http.close()

    async def describe(self) -> Json:
        """Ask who the Station is, and hold it to the pin."""
        with self._network():
            description: Json = await self._json(await self._send("GET", DESCRIBE))
        with verifying("the Station's description"):
            found = keys.core_of(description["service_id"])
            known = msgspec.structs.asdict(self.limits)
            stated = {name: description["limits"].get(name, known[name]) for name in known}
            limits = msgspec.convert(stated, Limits)
        if self.station_id not in (None, found):
            raise WrongStation(self.url, str(self.station_id), found)
        self.station_id, self.description, self.limits = found, description, limits
        return self.description

    async def meet(self) -> None:
        """Make sure that the Station's ID and limits are known."""
        if not self.description:
            await self._persist(DESCRIBE, self.describe, retry=True)

    async def token(self) -> str:
        """The session's bearer token."""
        if self._token is None:
            async with self._signing_in:
                self._token = self._token or await self._sign_in()
        return self._token

    async def call(
        self,
        method: str,
        path: str,
        body: Json | bytes | None = None,
        *,
        params: Any = None,
        auth: bool = True,
        retry: bool = True,
        follow: bool = True,
    ) -> Any:
        """A JSON call; None for an empty answer. With `retry` it must be safe to repeat."""
        data = dumps(body) if isinstance(body, dict) else body
        headers = {} if data is None else _JSON

        async def attempt() -> Any:
            sent = self._authorized(method, path, headers, auth, lambda: data, params=params)
            return await self._json(await sent)

        try:
            return await self._persist(path, attempt, retry)
        except Refusal as refusal:
            if not follow:
                raise
            successor = await self.successor(refusal)
        return await successor.call(method, path, data, params=params, auth=auth, retry=retry)

    async def successor(self, refusal: Refusal) -> Connection:
        """The connection to a moved Realm's new Station. Any other refusal is raised."""
        if connection := self.onward and await self.onward(refusal):
            return connection
        raise refusal

    @asynccontextmanager
    async def request(
        self,
        method: str,
        path: str,
        *,
        params: Any = None,
        data: Any = None,
        headers: Mapping[str, str] | None = None,
        auth: bool = True,
        retry: bool = True,
        **options: Any,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """A successful response whose body is still to be read. `options` go to aiohttp.

        A body that can be sent only once, such as a file, is given as a function that makes it
        anew. Tries end when the head of an answer arrives: a later break is `Unreachable`.
        """
        body = data if callable(data) else lambda: data

        async def send(via: Connection) -> aiohttp.ClientResponse:
            def attempt() -> Awaitable[aiohttp.ClientResponse]:
                return via._authorized(
                    method, path, headers or {}, auth, body, params=params, **options
                )

            try:
                return await via._persist(path, attempt, retry)
            except Refusal as refusal:
                return await send(await via.successor(refusal))

        async with await send(self) as response:
            try:
                yield response
            except aiohttp.ClientError as error:
                raise self._unreachable(error) from error

    async def _persist[T](self, path: str, attempt: Callable[[], Awaitable[T]], retry: bool) -> T:
        pacer, turn = Pacer(self.options), None
        try:
            while True:
                try:
                    with self._network():
                        return await attempt()
                except (Refusal, Unreachable) as failure:
                    if not retry:
                        raise
                    due = time.monotonic() + pacer.pause(failure)
                    if turn is None and rate_limited(failure):
                        await self._turns[path].acquire()
                        turn = self._turns[path]
                await asyncio.sleep(due - time.monotonic())
        finally:
            if turn:
                turn.release()

    async def _authorized(
        self,
        method: str,
        path: str,
        headers: Mapping[str, str],
        auth: bool,
        body: Callable[[], Any],
        **options: Any,
    ) -> aiohttp.ClientResponse:
        if not auth:
            return await self._send(method, path, headers=headers, data=body(), **options)
        renewed = False
        while True:
            token = await self.token()
            bearing = {**headers, "Authorization": f"Bearer {token}"}
            try:
                return await self._send(method, path, headers=bearing, data=body(), **options)
            except Refusal as refusal:
                if renewed or refusal.code not in _LAPSED:
                    raise
            renewed = True
            if self._token == token:
                self._token = None

    async def _sign_in(self) -> str:
        # A lapsed session may mean a restart, and another Station may have taken the address.
        await self.describe()
        url = self.url + SESSIONS
        with self._network():
            async with self._session().post(url, allow_redirects=False) as challenge:
                nonce = challenge.headers.get("DPoP-Nonce")
                failure = await self._failure(challenge)
            if nonce is None or challenge.status != Code.UNAUTHENTICATED.status:
                raise failure
            proof = {"DPoP": session_proof(self.key, url, nonce)}
            session = await self._json(await self._send("POST", SESSIONS, headers=proof))
        with verifying("the session"):
            token: str = session["token"]
            if not (token.isascii() and token.isprintable()):
                raise ValueError("the token cannot go in a header")
        return token

    async def _send(self, method: str, path: str, **options: Any) -> aiohttp.ClientResponse:
        # A redirect is never followed: it could take a signed Event to a stranger.
        session, url = self._session(), self.url + path
        response = await session.request(method, url, allow_redirects=False, **options)
        if response.status < 300:
            return response
        async with response:
            raise await self._failure(response)

    async def _failure(self, response: aiohttp.ClientResponse) -> Exception:
        if response.content_type == "application/problem+json":
            if response.method == "HEAD":  # It has no body to hold the problem.
                codes = (code for code in Code if code.status == response.status)
                return Refusal(next(codes, Code.INTERNAL_ERROR), str(response.reason))
            problem = await self._json(response)
            with verifying("the refusal"):
                return Refusal.from_problem(problem)
        answer = f"{response.url.with_query(None)} answered {response.status} {response.reason}"
        if response.status == Code.RATE_LIMITED.status:  # A proxy's own limit.
            seconds = response.headers.get("Retry-After", "")
            hint = int(seconds) * 1000 if seconds.isdecimal() and len(seconds) < 10 else None
            return Refusal(Code.TEMPORARILY_UNAVAILABLE, answer, retry_after_ms=hint)
        if response.status in _GATEWAY_FAILURES:
            return Unreachable(f"{answer}: a proxy cannot reach the Station")
        return Unverified(f"{answer}, as no Station would: check the URL and any proxy")

    async def _json(self, response: aiohttp.ClientResponse) -> Any:
        most, body = defaults().limits.http_content_bytes, bytearray()
        async with response:
            while chunk := await response.content.readany():
                body += chunk
                if len(body) > most:
                    raise Unverified(f"the answer from {self.url} is over {most} bytes")
        try:
            return loads(bytes(body)) if body else None
        except ValueError:
            raise Unverified(f"the answer from {self.url} is not JSON: is it a Station?") from None

    def _session(self) -> aiohttp.ClientSession:
        if self._closed:
            raise RuntimeError("the client is closed")
        if self._http is None:
            options = self.options
            self._http = aiohttp.ClientSession(
                # Unlimited, since a subscription holds its connection and would starve calls.
                connector=aiohttp.TCPConnector(limit=0, ssl=self.tls or trust.for_urls(self.url)),
                timeout=aiohttp.ClientTimeout(
                    sock_connect=options.connect_timeout, sock_read=options.timeout
                ),
                cookie_jar=aiohttp.DummyCookieJar(),
                skip_auto_headers=("Accept", "Accept-Encoding"),
                auto_decompress=False,
            )
        return self._http

    @contextmanager
    def _network(self) -> Iterator[None]:
        try:
            yield
        except aiohttp.ClientConnectorCertificateError as error:
            detail = f"the certificate of {self.url} is not trusted: {error.certificate_error}"
            raise Unverified(detail) from error
        except (aiohttp.ClientError, TimeoutError) as error:
            raise self._unreachable(error) from error

    def _unreachable(self, error: Exception) -> Unreachable:
        cause = "connection refused" if _refused(error) else str(error) or "timed out"
        return Unreachable(f"cannot reach the Station at {self.url}: {cause}")


def _refused(error: Exception) -> bool:
    return isinstance(getattr(error, "os_error", None), ConnectionRefusedError)
