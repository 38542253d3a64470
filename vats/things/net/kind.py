"""The kind `net`."""

from collections.abc import Sequence

from vats.errors import Failed
from vats.rpc import schemas
from vats.things.bare import Served
from vats.things.declaration import Declaration, Made, NewThing


class Nets:
    """It has no state and no authority, so every name that this vat signed is the same one."""

    def make(self, name: str, needs: Sequence[str]) -> None:
        pass

    def remove(self, name: str) -> None:
        pass

    def find(self, name: str) -> Served | None:
        return None if "/" in name else Served(schemas.builtin("Net"), self)

    async def connect(self, host: str, port: int) -> None:
        raise Failed("only a program under `fence exec` can have a tunnel, by way of its proxy")


async def new(thing: NewThing) -> Made:
    """The network, to lend to programs under `fence exec`, with a `host` rule."""
    await thing.make([])
    return Made("a way to the network")


KIND = Declaration("Net", lambda _: Nets(), new)
