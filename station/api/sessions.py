"""Signing in with a DPoP proof (RFC 9449), and the bearer tokens that this earns.

A token is its holder's name and expiry under this process's MAC, so sessions take no memory
and all end at a restart. Lifetimes run on the monotonic clock, which nobody can set.
"""

import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from hashlib import blake2b
from hmac import compare_digest
from typing import Annotated, Any, Literal

import jiter
from msgspec import UNSET, Meta, Struct

from station.registry import Settings
from station.wire import keys
from station.wire.ids import unb64
from station.wire.refusal import Code, Refusal
from station.wire.schema import Nonce, convert

PATH = "/_station/sessions"
_REMEMBERED = 1024


class _Jwk(Struct):
    kty: Literal["OKP"]
    crv: Literal["Ed25519"]
    x: Nonce
    d: Any = UNSET


class _Header(Struct):
    typ: Literal["dpop+jwt"]
    alg: Literal["EdDSA", "Ed25519"]
    jwk: _Jwk
    crit: Any = UNSET

    def __post_init__(self) -> None:
        if self.crit is not UNSET:
            raise ValueError("crit names an extension that is not supported")
        if self.jwk.d is not UNSET:
            raise ValueError("jwk holds the private key, which must never be sent")


class _Claims(Struct):
    jti: Annotated[str, Meta(min_length=1)]
    iat: int | float
    htm: Literal["POST"]
    htu: str
    nonce: str = ""


@dataclass
class _Nonce:
    """One nonce, and the proofs already made with it, which lapse along with it."""

    text: str = field(default_factory=secrets.token_urlsafe)
    issued_at: float = field(default_factory=time.monotonic)
    used: set[int] = field(default_factory=set)


def _refused(detail: str, reason: str | None = None) -> Refusal:
    return Refusal(Code.UNAUTHENTICATED, detail, reason=reason)


def _read[T](part: bytes, shape: type[T], where: str) -> T:
    """A JWT is plain JSON, not Arkret's profile: its times may have fractions."""
    value = jiter.from_json(part, allow_inf_nan=False, catch_duplicate_keys=True, cache_mode="none")
    return convert(value, shape, where)


class Sessions:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._mac = blake2b(key=secrets.token_bytes(), digest_size=16)
        self._started_at = time.monotonic()
        self._opened = lru_cache(_REMEMBERED)(self._open)  # Only good tokens, as others raise.
        self._nonces = [_Nonce()]  # The one being handed out, then the one before it.

    def nonce(self) -> str:
        """The nonce for a new proof. It has at least half of its life left."""
        sessions, current = self._settings.sessions, self._nonces[0]
        if (
            time.monotonic() - current.issued_at > sessions.nonce_lifetime / 2
            or len(current.used) >= sessions.proofs_per_nonce / 2
        ):
            self._nonces = [_Nonce(), current]
        return self._nonces[0].text

    def sign_in(self, proof: str | None, is_own_url: Callable[[str], bool]) -> str:
        """Check a proof and return a token."""
        if proof is None:
            raise _refused("send a DPoP proof with the nonce in DPoP-Nonce", "use_dpop_nonce")
        public, claims = self._verify(proof)
        if not is_own_url(claims.htu):
            raise _refused(
                f"the proof is for {claims.htu[:200]!r}; if that is this Station, its operator "
                "adds the URL to public_urls under [server] in station.toml",
                "unknown_host",
            )
        sessions, now = self._settings.sessions, time.monotonic()
        nonce = next((nonce for nonce in self._nonces if nonce.text == claims.nonce), None)
        if (
            nonce is None
            or now - nonce.issued_at > sessions.nonce_lifetime
            or len(nonce.used) >= sessions.proofs_per_nonce
        ):
            raise _refused("the nonce has lapsed: use the one in DPoP-Nonce", "use_dpop_nonce")
        # A collision could only refuse a fresh proof, never pass a replayed one.
        mark = hash((public, claims.jti))
        if mark in nonce.used:
            raise _refused("this proof has been used: make one with a new jti", "proof_replayed")
        nonce.used.add(mark)
        name = keys.core_of_public(public).removeprefix(keys.CORE_PREFIX)
        claim = f"{name}.{int((now - self._started_at + sessions.lifetime) * 1000)}"
        return f"{claim}.{self._tag(claim)}"

    def peer(self, authorization: str | None) -> str:
        """The DID core that an Authorization header speaks for."""
        peer, expiry = self._opened(authorization or "")
        if (time.monotonic() - self._started_at) * 1000 > expiry:
            raise Refusal(Code.AUTH_EXPIRED, f"the session has ended: sign in again at POST {PATH}")
        return peer

    def _open(self, authorization: str) -> tuple[str, int]:
        scheme, _, token = authorization.partition(" ")
        if scheme.lower() != "bearer":
            raise _refused(f"send Authorization: Bearer <token>, with a token from POST {PATH}")
        claim, _, tag = token.rpartition(".")
        if not token.isascii() or not compare_digest(tag, self._tag(claim)):
            raise _refused(f"this token is not valid here: sign in again at POST {PATH}")
        name, _, expiry = claim.partition(".")
        return keys.CORE_PREFIX + name, int(expiry)

    def _tag(self, claim: str) -> str:
        mac = self._mac.copy()
        mac.update(claim.encode())
        return mac.hexdigest()

    def _verify(self, proof: str) -> tuple[bytes, _Claims]:
        try:
            header, claims, signature = map(unb64, proof.split("."))
            public = unb64(_read(header, _Header, "header").jwk.x)
            claimed = _read(claims, _Claims, "claims")
        except ValueError:
            raise _refused("the DPoP proof is not a JWT") from None
        except Refusal as refusal:
            raise _refused(f"the DPoP proof is malformed: {refusal.detail}") from None
        if not keys.verify(public, proof.rpartition(".")[0].encode(), signature):
            raise _refused("the DPoP proof's signature does not verify")
        return public, claimed
