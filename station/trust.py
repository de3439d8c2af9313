"""The system's certificate authorities, which are read only once something speaks HTTPS."""

import os
import ssl
from functools import cache
from importlib import import_module

_BUNDLE = "SSL_CERT_FILE"


def for_urls(*urls: str) -> ssl.SSLContext | bool:
    """What to give aiohttp as `ssl`. Plain HTTP never uses it."""
    return _system() if any(url.lower().startswith("https:") for url in urls) else True


@cache
def _system() -> ssl.SSLContext:
    return ssl.create_default_context()


def import_aiohttp() -> None:
    """Keep aiohttp from parsing every authority twice as it loads, a tenth of a command's time.

    That empties its default context, so this is only for a process that is wholly ours.
    """
    named = os.environ.get(_BUNDLE)
    os.environ[_BUNDLE] = os.devnull
    try:
        import_module("aiohttp")
    finally:
        if named is None:
            del os.environ[_BUNDLE]
        else:
            os.environ[_BUNDLE] = named
