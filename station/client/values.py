"""Users' values, made fit to sign. The Station never repairs signed data, so it is done here."""

import os
import unicodedata
from collections.abc import Mapping
from typing import Any

from station.registry import defaults
from station.wire.ids import b64

_SALT_BYTES = 16


def clean_text(text: str) -> str:
    """Text in NFC, without U+FEFF."""
    if text.isascii():
        return text
    try:
        text.encode()
    except UnicodeEncodeError:
        raise ValueError(f"text holds bytes that are not valid Unicode: {text[:40]!a}") from None
    return unicodedata.normalize("NFC", text.replace("\ufeff", ""))


def clean(value: Any, where: str = "payload") -> Any:
    """A copy of `value` as Arkret's JSON. What has no such form is a ValueError that says why."""
    try:
        return _clean(value, where)
    except RecursionError:
        raise ValueError(f"{where} nests too deeply, or contains itself") from None


def _clean(value: Any, where: str) -> Any:
    if isinstance(value, str):
        return clean_text(value)
    if isinstance(value, dict | Mapping):
        if not all(isinstance(key, str) for key in value):
            raise ValueError(f"{where} has a key that is not text")
        copy = {clean_text(key): _clean(item, f"{where}.{key}") for key, item in value.items()}
        if len(copy) < len(value):
            raise ValueError(f"{where} has two keys that are the same text in Unicode NFC")
        return copy
    if isinstance(value, list | tuple):
        return [_clean(item, f"{where}[{index}]") for index, item in enumerate(value)]
    if value is None:
        return None
    if isinstance(value, int):
        if abs(value) > defaults().limits.counter_max:
            raise ValueError(f"{where} is beyond ±(2^53 - 1): send it as text")
        return value
    if isinstance(value, float):
        raise ValueError(
            f"{where} is the float {value!r}, and signed JSON has integers only: "
            f'send it as text ("{value!r}") or as a whole number of a smaller unit'
        )
    raise ValueError(f"{where} is a {type(value).__name__}, which JSON cannot hold")


def salt() -> str:
    """Keeps two equal messages distinct, and a withheld one from being guessed by its ID."""
    return b64(os.urandom(_SALT_BYTES))


def given(**members: Any) -> dict[str, Any]:
    """The members that are not None. An optional member is left out, and never null."""
    return {name: value for name, value in members.items() if value is not None}
