"""Timestamps. Code counts milliseconds since the epoch, and the wire has one spelling."""

from datetime import datetime, timedelta
from functools import lru_cache

_EPOCH = datetime(1970, 1, 1)
_MILLISECOND = timedelta(milliseconds=1)


@lru_cache(maxsize=8)
def timestamp(ms: int) -> str:
    return (_EPOCH + ms * _MILLISECOND).isoformat(timespec="milliseconds") + "Z"


def millis(text: str) -> int:
    """The inverse of `timestamp`, for text that has passed as a `schema.Timestamp`."""
    return (datetime.fromisoformat(text[:-1]) - _EPOCH) // _MILLISECOND
