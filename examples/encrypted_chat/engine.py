"""Runs engine.js, which holds one device's MLS secrets, as a child process."""

import asyncio
import json
import shutil
from contextlib import asynccontextmanager
from pathlib import Path

from station.wire.ids import b64, unb64

FOLDER = Path(__file__).parent
TEXT_MEMBERS = ("epoch", "members")


class MlsError(Exception):
    pass


def missing():
    """What has to be installed before an engine can run, if anything."""
    if not shutil.which("node"):
        return "install Node.js 26 or later"
    if not (FOLDER / "node_modules" / "ts-mls").is_dir():
        return f"run `npm ci` in {FOLDER}"
    return None


@asynccontextmanager
async def engine():
    """Yield `call(operation, **arguments)`, which takes and returns bytes as bytes."""
    pipe, script = asyncio.subprocess.PIPE, FOLDER / "engine.js"
    node = await asyncio.create_subprocess_exec(
        "node", script, stdin=pipe, stdout=pipe, limit=16 << 20
    )

    async def call(operation, **arguments):
        request = json.dumps({"operation": operation, **arguments}, default=b64)
        node.stdin.write(request.encode() + b"\n")
        line = await node.stdout.readline()
        if not line:
            raise MlsError("the engine has stopped")
        answer = json.loads(line)
        if "error" in answer:
            raise MlsError(answer["error"])
        return {k: v if k in TEXT_MEMBERS else unb64(v) for k, v in answer.items()}

    try:
        yield call
    finally:
        node.stdin.close()
        await node.wait()
