"""Runs engine.js, which holds one device's MLS secrets, as a child process."""

import asyncio
import json
from contextlib import asynccontextmanager
from pathlib import Path

from station.wire.ids import b64, unb64

TEXT_MEMBERS = ("epoch", "members")


class MlsError(Exception):
    pass


@asynccontextmanager
async def engine():
    """Yield `call(operation, **arguments)`, which takes and returns bytes as bytes."""
    pipe, script = asyncio.subprocess.PIPE, Path(__file__).with_name("engine.js")
    node = await asyncio.create_subprocess_exec(
        "node", script, stdin=pipe, stdout=pipe, limit=16 << 20
    )

    async def call(operation, **arguments):
        request = json.dumps({"operation": operation, **arguments}, default=b64)
        node.stdin.write(request.encode() + b"\n")
        line = await node.stdout.readline()
        if not line:
            raise MlsError(f"the engine stopped: have you run `npm ci` in {script.parent}?")
        answer = json.loads(line)
        if "error" in answer:
            raise MlsError(answer["error"])
        return {k: v if k in TEXT_MEMBERS else unb64(v) for k, v in answer.items()}

    try:
        yield call
    finally:
        node.stdin.close()
        await node.wait()
