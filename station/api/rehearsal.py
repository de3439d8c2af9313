"""What only an ephemeral Station serves: a clock that tests set, and faults that they ask for.

The faults wrap each row's handler, so an ordinary Station has nothing of this in its way.
"""

import asyncio
import functools
from collections.abc import Container, Sequence
from dataclasses import replace
from typing import Annotated, Literal

from msgspec import UNSET, Meta, Struct, UnsetType

from station.api.call import Call
from station.api.operation import Answer, Operation
from station.wire import keys, schema
from station.wire.canonical import Json
from station.wire.refusal import Code, Refusal, violation
from station.wire.schema import Closed
from station.wire.times import millis, timestamp

CLOCK = "/_station/dev/clock"
FAULTS = "/_station/dev/faults"

_SUBMIT = "ak.self.events.command.submit.v1"
_REFUSALS = ("rate_limited", "temporarily_unavailable", "insufficient_storage", "auth_expired")
_LATEST = "9000-01-01T00:00:00.000Z"  # An expiry that is counted from here still has a timestamp.


class Fault(Struct, forbid_unknown_fields=True):
    """Happens to the next `count` requests that match, once `skip` of them have passed.

    Without `operation` it matches all that need a session, or for `drop_answer`, submit.
    """

    kind: Literal[
        "rate_limited",
        "temporarily_unavailable",
        "insufficient_storage",
        "auth_expired",
        "delay",
        "drop_answer",
    ]
    operation: str | UnsetType = UNSET
    peer: str | UnsetType = UNSET
    count: Annotated[int, Meta(ge=1)] = 1
    skip: schema.Counter = 0
    delay_ms: schema.Counter | UnsetType = UNSET
    retry_after_ms: schema.Counter | UnsetType = UNSET

    def matches(self, call: Call) -> bool:
        wanted = self.operation or (_SUBMIT if self.kind == "drop_answer" else None)
        concerned = call.operation.id == wanted if wanted else not call.operation.public
        return concerned and self.peer in (UNSET, call.peer)


class Faults(Closed, frozen=True):
    faults: list[Fault]


class ClockSetting(Closed, frozen=True):
    now: schema.Timestamp | UnsetType | None = UNSET
    advance_ms: schema.Counter | UnsetType = UNSET


class ClockReading(Closed, frozen=True):
    now: schema.Timestamp


async def get_clock(call: Call) -> Json:
    """The Station's time."""
    return {"now": timestamp(call.authority.clock.now())}


async def set_clock(call: Call) -> Json:
    """Stop the clock at `now` or `advance_ms` ahead, or with a null `now` let it run.

    Whatever has expired by then is dealt with before the answer.
    """
    setting: ClockSetting = call.body
    clock = call.authority.clock
    if (setting.now is UNSET) == (setting.advance_ms is UNSET):
        raise violation("$: give exactly one of now and advance_ms")
    moment = millis(setting.now) if setting.now else None
    if setting.advance_ms is not UNSET:
        moment = clock.now() + setting.advance_ms
    if moment is not None and not 0 <= moment <= millis(_LATEST):
        raise violation(f"$: the clock goes from {timestamp(0)} to {_LATEST}")
    clock.set(moment)
    await call.authority.core.sweep()
    return await get_clock(call)


class Rehearsal:
    """`operations` is the table given, open to faults, with the rows that control them."""

    def __init__(self, operations: Sequence[Operation]) -> None:
        self._pending: list[Fault] = []
        self._known = {operation.id for operation in operations}
        # Each change is a PUT, which no page of an unlisted origin can send.
        controls = (
            ("clock.get", "GET", CLOCK, get_clock, None, ClockReading),
            ("clock.set", "PUT", CLOCK, set_clock, ClockSetting, ClockReading),
            ("faults.get", "GET", FAULTS, self.get_faults, None, Faults),
            ("faults.set", "PUT", FAULTS, self.set_faults, Faults, Faults),
        )
        self.operations = (
            *map(self._with_faults, operations),
            *(
                Operation(
                    f"ak.x_station.dev.{name}.v1",
                    method,
                    path,
                    handler,
                    request=request,
                    response=response,
                    public=True,
                )
                for name, method, path, handler, request, response in controls
            ),
        )

    async def get_faults(self, call: Call) -> Json:
        """The faults that are still to happen."""
        return {"faults": schema.plain(self._pending)}

    async def set_faults(self, call: Call) -> Json:
        """Replace the faults that are still to happen."""
        for number, fault in enumerate(call.body.faults):
            self._check(fault, f"$.faults[{number}]")
        self._pending = call.body.faults
        return await self.get_faults(call)

    def _check(self, fault: Fault, where: str) -> None:
        if fault.operation is not UNSET and fault.operation not in self._known:
            raise violation(f"{where}.operation: no such ID; /_arkret/describe lists them")
        if (fault.kind == "delay") == (fault.delay_ms is UNSET):
            raise violation(f"{where}.delay_ms: a delay needs it, and no other fault takes it")
        if fault.peer is not UNSET:
            try:
                fault.peer = keys.core_of(fault.peer)
            except ValueError as error:
                raise violation(f"{where}.peer: {error}") from None

    def _with_faults(self, operation: Operation) -> Operation:
        @functools.wraps(operation.handler)
        async def handler(call: Call) -> Answer:
            if fault := self._due(call, ("delay",)):
                await call.park(asyncio.sleep((fault.delay_ms or 0) / 1000))
                await call.admit()
            if fault := self._due(call, _REFUSALS):
                hint = None if fault.retry_after_ms is UNSET else fault.retry_after_ms
                detail = f"a test asked for this fault at {FAULTS}"
                raise Refusal(Code(fault.kind), detail, retry_after_ms=hint)  # type: ignore[call-arg]
            answer = await operation.handler(call)
            if self._due(call, ("drop_answer",)):
                call.connection.abort()
            return answer

        return replace(operation, handler=handler)

    def _due(self, call: Call, kinds: Container[str]) -> Fault | None:
        """Count a request against the first fault that it matches, and return that if it is due."""
        for number, fault in enumerate(self._pending):
            if fault.kind in kinds and fault.matches(call):
                if fault.skip:
                    fault.skip -= 1
                    return None
                fault.count -= 1
                if not fault.count:
                    del self._pending[number]
                return fault
        return None
