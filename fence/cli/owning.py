"""Runs one piece of an owner's business from a command."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from fence.home import Home
from fence.owner import Owner, open_owner
from vats.rpc import loop

T = TypeVar("T")


def as_owner(home: Home, business: Callable[[Owner], Awaitable[T]]) -> T:
    async def connected() -> T:
        async with open_owner(home) as owner:
            return await business(owner)

    return loop.run(connected)
