"""What the owner of a home can do, through the `Owner` capability and the keyring."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fence.home import Home
from fence.home.reach import home_dialer
from fence.owner.client.approvals import ApprovalsClient
from fence.owner.client.record import RecordClient
from fence.owner.client.things import ThingsClient, ThingView

__all__ = ["Owner", "ThingView", "open_owner"]


class Owner(ThingsClient, ApprovalsClient, RecordClient):
    """Each subject is in a module of its own."""


@asynccontextmanager
async def open_owner(home: Home) -> AsyncIterator[Owner]:
    async with home_dialer(home) as dialer:
        yield Owner(home, dialer)
