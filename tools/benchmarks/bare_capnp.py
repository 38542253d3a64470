"""pycapnp alone, on asyncio, with none of our code: the least that a call can cost in Python.

bare_capnp.py serve SOCKET             answers where()
bare_capnp.py serve SOCKET NEXT        passes where() on, and checks and records nothing
bare_capnp.py call SOCKET              answers each line, a number of calls, with their median ms
"""

import asyncio
import statistics
import sys
import time
from pathlib import Path

import capnp

_MOWER = capnp.load(str(Path(__file__).parents[2] / "schema/mower.capnp")).Mower
_POSE = {"x": 20, "y": 20, "heading": "north", "running": False, "odometer": {"x": 20, "y": 20}}


class Mower(_MOWER.Server):
    def __init__(self, behind: object) -> None:
        self._behind = behind

    async def where_context(self, context: object) -> None:
        context.results.pose = _POSE if self._behind is None else (await self._behind.where()).pose


async def _connect(path: str) -> object:
    client = capnp.TwoPartyClient(await capnp.AsyncIoStream.create_unix_connection(path))
    return client.bootstrap().cast_as(_MOWER)


async def serve(path: str, behind: str = "") -> None:
    mower = Mower(await _connect(behind) if behind else None)

    async def accept(stream: object) -> None:
        await capnp.TwoPartyServer(stream, bootstrap=mower).on_disconnect()

    async with await capnp.AsyncIoStream.create_unix_server(accept, path) as server:
        print(flush=True)
        await server.serve_forever()


async def call(path: str) -> None:
    mower = await _connect(path)
    print(flush=True)
    while order := sys.stdin.readline():
        took = []
        for _ in range(int(order)):
            began = time.perf_counter()
            (await mower.where()).to_dict()
            took.append(time.perf_counter() - began)
        print(statistics.median(took) * 1000, flush=True)


if __name__ == "__main__":
    asyncio.run(capnp.run({"serve": serve, "call": call}[sys.argv[1]](*sys.argv[2:])))
