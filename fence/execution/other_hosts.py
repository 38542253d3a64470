"""Hosts that a run was not lent. The owner is asked about them, under a loan of the project's own.

That loan allows no host, and outlasts the runs, so `fence approve --always` has a place to keep
one. Each run is lent it on under its task, when it first needs it.
"""

import json
from dataclasses import dataclass, field
from pathlib import Path

import trio

from fence.execution.loans import NET_PETNAME, checked, folder_petname, kept_thing, lend
from fence.owner.client import Owner
from vats.errors import Refused
from vats.holder import Held
from vats.hosts import Endpoint, HostPattern
from vats.keys.caveat import Caveat, append_loan
from vats.keys.macaroon import Macaroon
from vats.keys.webkey import Webkey
from vats.rpc.capability import Capability

_ASK_ABOUT_ALL = {"rule": "host", "or_ask": True}


@dataclass
class ProjectHosts:
    owner: Owner
    project: Path
    run: str
    asks: bool  # If not, it is only for the hosts that always pass.
    loan_ids: set[str]  # The run's, to which its own is added.
    _key: Webkey | None = None
    _always: set[str] | None = None
    _lending: trio.Lock = field(default_factory=trio.Lock)

    @property
    def _petname(self) -> str:
        return f"{folder_petname(self.project)}-hosts"

    async def takes(self, to: Endpoint) -> bool:
        if self.asks:
            return True
        if self._always is None:
            self._always = await self._always_passed()
        return str(HostPattern.only_for(to)) in self._always

    async def act_for(self, *, server: Capability) -> Held:
        async with self._lending:
            if self._key is None:
                grant = await checked(self.owner, "net", self._petname, await self._kept(), None)
                loan = await lend(self.owner, grant, self.run, None)
                self._key = loan.key
                self.loan_ids.add(loan.last_id)
        return await self.owner.act_for(self._key, server=server)

    async def _always_passed(self) -> set[str]:
        if (key := await self._live()) is None:
            return set()
        loan = await self.owner.find(Macaroon.parse(key.token).loan_id)
        return {json.loads(each.value) for rule in loan.rules for each in rule.always}

    async def _live(self) -> Webkey | None:
        if self._petname not in (keyring := self.owner.home.keyring):
            return None
        try:
            await self.owner.describe(key := keyring.get(self._petname))
        except Refused as refusal:
            if refusal.guard != "key":
                raise
            keyring.forget(self._petname)  # It was revoked, so the project starts afresh.
            return None
        return key

    async def _kept(self) -> Webkey:
        keyring = self.owner.home.keyring

        async def make() -> Webkey:
            net = keyring.get(NET_PETNAME)
            caveat = Caveat(self._petname, (_ASK_ABOUT_ALL,)).salted()
            key = net.with_token(append_loan(Macaroon.parse(net.token), caveat).token())
            keyring.put(self._petname, key)
            return key

        return await self._live() or await kept_thing(self.owner, self._petname, make)
