"""Drives a thing for the page's benchmark, from a process of its own. It reads one order a line:

cut X Y           answers with the time at which the call was sent
race SECONDS      pushes and turns, flat out, and answers with the calls made a second
fill CALLS        the same, for that many calls
"""

import sys
import time
from pathlib import Path

import trio

from fence.chains import parse_chain, send_chain
from fence.home import Home
from vats import holder
from vats.rpc import loop
from vats.rpc.dialer import open_dialer

LAP = parse_chain(".".join((["push()"] * 9 + ["turn()"]) * 4))


async def main() -> None:
    key = Home(Path(sys.argv[1])).keyring.get(sys.argv[2])
    async with open_dialer() as dialer:
        thing = (await holder.restore(dialer, key))[0].thing
        while order := (await trio.to_thread.run_sync(sys.stdin.readline)).split():
            began, calls, numbers = time.time(), 0, [int(each) for each in order[1:]]
            if order[0] == "cut":
                await thing.call("cut", x=numbers[0], y=numbers[1])
                print(began, flush=True)
                continue
            while (time.time() - began if order[0] == "race" else calls) < numbers[0]:
                await send_chain(thing, LAP)
                calls += len(LAP)
            print(calls / (time.time() - began), flush=True)


if __name__ == "__main__":
    loop.run(main)
