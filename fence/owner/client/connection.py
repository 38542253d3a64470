"""The connection to the `Owner` capability."""

from fence.home import Home
from vats import holder
from vats.interfaces import Values
from vats.keys import identifiers
from vats.keys.macaroon import Macaroon
from vats.keys.webkey import Webkey
from vats.rpc import schemas
from vats.rpc.capability import Capability
from vats.rpc.dialer import Dialer


class OwnerConnection:
    """It connects on first use, since keys from elsewhere need no governor of ours."""

    def __init__(self, home: Home, dialer: Dialer) -> None:
        self.home, self.dialer = home, dialer
        self._socket = str(home.socket("governor"))
        self._capability: tuple[Capability, Capability] | None = None

    async def _ask(self, method: str, /, **args: object) -> Values:
        return await holder.ask(await self._own(), method, **args)

    async def _act(self, method: str, /, **args: object) -> Values:
        return await holder.act(await self._own(), method, **args)

    async def _own(self) -> Capability:
        vat = (await self.dialer.connect(self._socket)).vat
        if self._capability is None or self._capability[0] is not vat:
            token = Macaroon.mint(self.home.secret("governor"), identifiers.OWNER).token()
            answer = vat.send("restore", {"token": token})
            self._capability = vat, await holder.restored(answer, schemas.builtin("Owner"))
        return self._capability[1]

    def governs(self, key: Webkey) -> bool:
        return key.socket == self._socket

    async def describe(self, key: Webkey) -> holder.Description:
        return await holder.describe((await self.dialer.connect(key.socket)).vat, key.token)
