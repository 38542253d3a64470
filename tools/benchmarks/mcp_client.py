"""The SDK's client, on asyncio and in a process of its own, so that nothing of ours slows it.

Its arguments are the server's command. It reads one order a line, `TOOL CALLS AT_ONCE`, and
answers with the seconds that they took in all, and the median of one.
"""

import asyncio
import statistics
import sys
import time

from mcp import ClientSession, StdioServerParameters, stdio_client


async def _carry_out(session: ClientSession, tool: str, calls: int, at_once: int) -> list[float]:
    took = []

    async def caller() -> None:
        for _ in range(calls // at_once):
            began = time.perf_counter()
            result = await session.call_tool(tool, {})
            took.append(time.perf_counter() - began)
            assert not result.is_error, result

    began = time.perf_counter()
    await asyncio.gather(*(caller() for _ in range(at_once)))
    return [time.perf_counter() - began, statistics.median(took)]


async def main(command: list[str]) -> None:
    server = StdioServerParameters(command=command[0], args=command[1:])
    async with stdio_client(server) as streams, ClientSession(*streams) as session:
        await session.initialize()
        while order := (await asyncio.to_thread(sys.stdin.readline)).split():
            print(*await _carry_out(session, order[0], int(order[1]), int(order[2])), flush=True)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1:]))
