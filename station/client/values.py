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


class _Unfit(Exception):
    """What is wrong with a value. Its path is put before that on the way out."""


def clean(value: Any, where: str = "payload") -> Any:
    """A copy of `value` as Arkret's JSON. What has no such form is a ValueError that says why."""
    try:
        return _clean(value)
    except _Unfit as unfit:
        raise ValueError(f"{where}{unfit}") from None
    except RecursionError:
        raise ValueError(f"{where} nests too deeply, or contains itself") from None


def _clean(value: Any) -> Any:
    if isinstance(value, str):
        return clean_text(value)
    if isinstance(value, (dict, Mapping)):
        return _clean_object(value)
    if isinstance(value, (list, tuple)):
        items: list[Any] = []
        try:
            items.extend(map(_clean, value))
        except _Unfit as unfit:
            raise _Unfit(f"[{len(items)}]{unfit}") from None
        return items
    if value is None:
        return None
    if isinstance(value, int):
        if abs(value) > defaults().limits.counter_max:
            raise _Unfit(" is beyond ±(2^53 - 1): send it as text")
        return value
    if isinstance(value, float):
        raise _Unfit(
            f" is the float {value!r}, and signed JSON has integers only: "
            f'send it as text ("{value!r}") or as a whole number of a smaller unit'
        )
    raise _Unfit(f" is a {type(value).__name__}, which JSON cannot hold")


def _clean_object(value: Mapping[Any, Any]) -> dict[str, Any]:
    copy = {}
    for key, item in value.items():
        if not isinstance(key, str):
            raise _Unfit(" has a key that is not text")
        try:
            copy[clean_text(key)] = _clean(item)
        except _Unfit as unfit:
            raise _Unfit(f".{key}{unfit}") from None
    if len(copy) < len(value):
        raise _Unfit(" has two keys that are the same text in Unicode NFC")
    return copy


def salt() -> str:
    """Keeps two equal messages distinct, and a withheld one from being guessed by its ID."""
    return b64(os.urandom(_SALT_BYTES))


def given(**members: Any) -> dict[str, Any]:
    """The members that are not None. An optional member is left out, and never null."""
    return {name: value for name, value in members.items() if value is not None}
