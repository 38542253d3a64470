"""Runs a command's work, connected to the governor or to the neighbor."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, TypeVar

from fence.home import Home
from fence.owner.client import Owner, open_owner
from vats.rpc import loop

if TYPE_CHECKING:
    from fence.owner.neighbor_client import NeighborClient

T = TypeVar("T")


def as_owner(home: Home, work: Callable[[Owner], Awaitable[T]]) -> T:
    async def connected() -> T:
        async with open_owner(home) as owner:
            return await work(owner)

    return loop.run(connected)


def with_neighbor(home: Home, work: Callable[["NeighborClient"], Awaitable[T]]) -> T:
    from fence.owner.neighbor_client import NeighborClient

    return as_owner(home, lambda owner: work(NeighborClient(home, owner.dialer)))
