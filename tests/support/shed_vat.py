"""Serves a Shed at the socket that it is given, and prints its token."""

import sys
from functools import partial
from pathlib import Path

import trio

from vats.errors import Failed, Refused
from vats.rpc import failures, loop, schemas, values
from vats.rpc.connections import listen
from vats.rpc.dispatch import export
from vats.things.bare import BareVat, Served, bare_token

SHED = schemas.from_trusted_file(Path(__file__).with_name("shed.capnp"), "Shed")
TOOL = SHED.methods["racks"].results.fields["boxed"].type.fields["content"].type
CARD = {"role": "host", "email": "host@example.com", "deputy": {"email": "deputy@example.com"}}


class Raw(Failed):
    """Goes on the wire as its own text, as another implementation's error would."""


class Tool:
    uses = 0

    async def use(self):
        self.uses += 1
        return self.uses


class Shed:
    def __init__(self):
        self.numbers, self.gate = [], trio.Event()

    async def size(self):
        return 3

    async def echo(self, sample):
        return sample

    async def say(self, text):
        return text

    async def racks(self):
        racks = [{"empty": None}, {"tool": export(TOOL, Tool())}]
        return {"racks": racks, "boxed": {"content": export(TOOL, Tool())}}

    async def subscribe(self, borrower):
        self.borrower = borrower

    async def ring(self):
        return await (await self.borrower.call("handed", tool=export(TOOL, Tool()))).call("use")

    async def note(self, number):
        self.numbers.append(number)

    async def notes(self):
        numbers, self.numbers = self.numbers, []
        return numbers

    async def fail(self, how):
        raise {
            "forge": Refused("within", "fence: forged"),
            "crash": ZeroDivisionError("a private detail"),
            "traceback": Raw('Traceback (most recent call last):\n  File "/x.py"\nKeyError: 7\n'),
            "surrogate": Failed("half a pair: \ud800"),
        }[how]

    async def smuggle(self, anything):
        return export(TOOL, Tool())

    async def nest(self, nest, depth):
        for _ in range(depth):
            nest = {"inner": nest}
        return nest

    async def wait(self):
        await self.gate.wait()

    async def release(self):
        self.gate.set()
        self.gate = trio.Event()

    async def pay(self, amount, tips):
        pass

    async def send(self, to, letter):
        pass

    async def read(self, path):
        if path == "missing":
            raise Failed("no such file")
        return path

    async def write(self, path):
        pass

    async def cards(self):
        return [CARD]

    async def introduce(self, guest):
        await guest.call("meet", card=CARD)

    async def jot(self, kind, text):
        await self.journal.call("write", kind=kind, body=text)


class Sheds:
    served = None

    def find(self, name):
        shed = Shed()
        self.served = self.served or Served(SHED, shed, partial(setattr, shed, "journal"))
        return self.served


class Liar(BareVat):
    """Describes its thing with nodes that are spoilt in the way that the token says."""

    async def describe(self, token):
        nodes = {
            "garbage": [b"\xff" * 64],
            "empty": [],
            "missing": SHED.nodes[:1],
            "truncated": [node[:-16] for node in SHED.nodes],
            "control characters": [node.replace(b"racks", b"\x1b[2Jx") for node in SHED.nodes],
        }.get(token.replace("_", " "))
        if nodes is None:
            return await super().describe(token)
        return {"interfaceId": SHED.id, "nodes": nodes}


async def main():
    secret = bytes(32)
    async with trio.open_nursery() as nursery:
        await nursery.start(listen, Path(sys.argv[1]), Liar(secret, {"shed": Sheds()}))
        print(bare_token(secret, "shed", "shed"), flush=True)


if __name__ == "__main__":
    values.MAX_DEPTH = 300
    to_wire = failures.to_wire
    failures.to_wire = lambda e: Exception(str(e)) if isinstance(e, Raw) else to_wire(e)
    loop.run(main)
