"""What the owner of a home can do, through the `Owner` capability and the keyring."""

import hashlib
import json
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from fence.home import Home
from fence.home.demand import demand
from fence.home.keyring import is_models_thing
from fence.home.reach import home_dialer
from vats import holder
from vats.errors import (
    CallError,
    Disconnected,
    FenceError,
    UsageError,
    as_usage_error,
    parse_failure,
)
from vats.interfaces import Interface, Values
from vats.keys import identifiers
from vats.keys.macaroon import Macaroon
from vats.keys.webkey import Webkey
from vats.receipts import Receipt
from vats.rpc import schemas
from vats.rpc.capability import Capability
from vats.rpc.dialer import Dialer
from vats.things.options import Options
from vats.things.registry import VAT_OF, declaration
from vats.views import AlwaysView, AskView, EntryView, KeptView, LoanView, UndoStep


@dataclass(frozen=True)
class ThingView:
    """The schema's `Details`."""

    kind: str
    options: Options
    data: str
    place: str
    users: list[str]


class Owner:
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

    async def describe(self, key: Webkey) -> holder.Description:
        return await holder.describe((await self.dialer.connect(key.socket)).vat, key.token)

    async def new(
        self, kind: str, name: str, yard_key: Webkey | None = None, needs: Sequence[str] = ()
    ) -> Webkey:
        """`needs` goes to the `Maker` of that kind. A mower's comes from `yard_key`."""
        self.home.keyring.require_free(name)
        await demand(self.home, VAT_OF.get(kind, kind))
        needs = [(await self.cutter_key(yard_key)).reveal()] if yard_key else list(needs)
        return self._keep(
            name, await holder.make(await self._own(), kind=kind, name=name, needs=needs)
        )

    async def add(self, name: str, key: Webkey) -> Webkey:
        """A bare vat's sturdy ref goes behind my governor. Any other key is kept as it is."""
        self.home.keyring.require_free(name)
        if not (await self.describe(key)).governed:
            return self._keep(name, await self._act("add", name=name, key=key.reveal()))
        self.home.keyring.put(name, key)
        return key

    def _keep(self, name: str, made: Values) -> Webkey:
        owner_key = Webkey(self._socket, made["token"])
        self.home.keyring.put(name, owner_key)
        return owner_key

    async def cutter_key(self, yard_key: Webkey) -> Webkey:
        return await self.held_key(yard_key, "--yard", "yard", "cutter")

    async def held_key(self, key: Webkey, flag: str, kind: str, facet: str) -> Webkey:
        """What one thing keeps of another: a facet's sturdy ref, where that takes no rule off."""
        description = await self.describe(key)
        if description.interface is not schemas.builtin(declaration(kind).schema):
            found = description.interface.name
            raise FenceError(f"{flag} needs a {kind}'s key, and that is a {found}'s")
        if not description.governed:
            vat = (await self.dialer.connect(key.socket)).vat
            made = await holder.ask(vat, "facet", token=key.token, name=facet)
            return key.with_token(made["token"])
        if description.loans or not self.governs(key):
            return key
        return Webkey.parse((await self._ask("facet", token=key.token, name=facet))["key"])

    async def act_for(
        self,
        key: Webkey,
        *,
        server: Capability | None = None,
        as_of: datetime | None = None,
        approved: bool = False,
        owners_args: bool = False,
    ) -> holder.Held:
        """The thing, under this key's loans. `Owner.actFor` in the schema explains the rest."""
        if not self.governs(key):
            raise FenceError("that key is another governor's, and only its owner can do this")
        interface = server.interface if server else (await self.describe(key)).interface
        acting = await self._ask(
            "actFor",
            token=key.token,
            server=server and server.cast(schemas.builtin("Server")),
            asOf=as_of.isoformat() if as_of else "",
            approved=approved,
            ownersArgs=owners_args,
        )
        return await holder.held_through(acting["governor"], interface, key)

    async def loans(self) -> list[LoanView]:
        loans: list[LoanView] = []
        while page := (await self._ask("loans", after=loans[-1].id if loans else ""))["loans"]:
            loans += map(LoanView.from_wire, page)
        return loans

    async def loans_of(self, owner_key: Webkey) -> list[LoanView]:
        """Those of its thing that are not revoked, parents first."""
        mark = (await self.describe(owner_key)).mark
        return [loan for loan in await self.loans() if loan.mark == mark and not loan.revoked]

    async def find(self, prefix: str) -> LoanView:
        if self.home.has_run(prefix):
            raise UsageError(
                f"{prefix} is a run, and has several loans: `fence task close {prefix}` ends it"
            )
        return LoanView.from_wire((await self._ask("find", prefix=prefix))["loan"])

    async def revoke(self, loan: Webkey | str) -> str:
        """By key or by a prefix of its id. Gives the id. Revoking twice is no error."""
        if isinstance(loan, str):
            await self._act("revoke", loan=(id_ := (await self.find(loan)).id))
            return id_
        if self.governs(loan):
            await self._act("revoke", token=loan.token)
        else:
            await holder.act(await holder.governor_of(self.dialer, loan), "revoke")
        return Macaroon.parse(loan.token).loan_id

    async def receipt(self, loan: Webkey | str) -> Receipt:
        if isinstance(loan, str) and self.home.has_run(loan):
            return await Receipt.of(self.ledger(only={"task": loan}), is_models_thing)
        if isinstance(loan, str):
            return await Receipt.of(self.ledger(loan=(await self.find(loan)).id))
        if self.governs(loan):
            try:
                return await Receipt.of(self.ledger(loan=Macaroon.parse(loan.token).loan_id))
            except Disconnected:
                raise
            except FenceError:
                pass  # It is not listed: an owner's, one made offline and never used, or a bad one.
        return await Receipt.of(holder.record(await holder.governor_of(self.dialer, loan)))

    def ledger(
        self,
        since: int = 0,
        loan: str = "",
        all_kinds: bool = False,
        only: Mapping[str, str] | None = None,
    ) -> AsyncIterator[list[EntryView]]:
        """`only` is a `Filter` of the schema's."""
        args = {"loan": loan, "allKinds": all_kinds, "only": only}
        return holder.pages(lambda after: self._ask("ledger", since=after, **args), since)

    async def prune(self, before: datetime) -> Values:
        """It takes as long as there are bodies, so it has no deadline."""
        return await (await self._own()).send("prune", {"before": before.isoformat()}).wait()

    async def asks(self, known: Sequence[str] | None = None) -> list[AskView]:
        """With `known`, once the waiting calls are not those, or a while has gone by."""
        found = await self._ask("asks", known=known, wait=known is not None)
        return [AskView.from_wire(ask) for ask in found["asks"]]

    async def ask(self, id_: str) -> AskView:
        """With all of its arguments, which `asks` leaves out if they are long."""
        return AskView.from_wire((await self._ask("ask", id=id_))["ask"])

    async def approve(self, id_: str, *, always: bool = False) -> AskView:
        return AskView.from_wire((await self._act("approve", id=id_, always=always))["ask"])

    async def answer(self, id_: str, values: Values) -> AskView:
        return AskView.from_wire(
            (await self._act("approve", id=id_, input=json.dumps(values)))["ask"]
        )

    async def unaccepted(self) -> dict[str, list[str]]:
        """By each thing's name, the methods that wait for `fence accept`."""
        return {
            each["thing"]: each["methods"] for each in (await self._ask("unaccepted"))["things"]
        }

    async def withdraw(self, loan: str, value: str = "") -> list[AlwaysView]:
        """`value` is as it is shown. Without one, all of the loan's."""
        found = await self._act("withdraw", loan=loan, value=value)
        return [AlwaysView(**each) for each in found["values"]]

    async def refuse(self, id_: str, reason: str = "") -> AskView:
        return AskView.from_wire((await self._act("refuse", id=id_, reason=reason))["ask"])

    async def kept(self) -> list[KeptView]:
        """Oldest first."""
        calls, after = list[KeptView](), ""
        while after := (page := await self._ask("kept", after=after))["next"]:
            calls += map(KeptView.from_wire, page["calls"])
        return sorted(calls, key=lambda call: call.order)

    async def check_kept(self, ids: Sequence[str]) -> list[CallError | None]:
        """It takes as long as there are calls, so it has no deadline."""
        found = await (await self._own()).call("checkKept", ids=ids)
        return list(map(parse_failure, found))

    async def apply_kept(self, id_: str) -> str:
        """It is the owner's yes, so show the call first."""
        own = await self._own()
        with holder.patiently(holder.MAKING_SECONDS + holder.PATIENCE, acts=True):
            return str(await own.call("applyKept", id=id_))

    async def discard_kept(self, ids: Sequence[str]) -> None:
        await self._act("discardKept", ids=ids)

    async def tasks(self) -> list[Values]:
        return list((await self._ask("tasks"))["tasks"])

    async def set_task(self, name: str, *, is_open: bool) -> bool:
        """Gives whether it had ever been opened."""
        return bool((await self._act("task", name=name, open=is_open))["known"])

    async def brief(self, task: str) -> str:
        return str((await self._ask("brief", task=task))["text"])

    async def set_brief(self, task: str, text: str, *, append: bool = False) -> None:
        text = text.encode(errors="replace").decode()
        await self._act("setBrief", task=task, text=text, append=append)

    async def list_loan(self, key: Webkey, caveat: bytes, old_key: Webkey | None = None) -> None:
        """Have its governor check and list a loan from `key`, in place of `old_key`'s. Mine also
        registers it under its task."""
        loan, old = caveat.decode(), {"old": old_key.token} if old_key else {}
        send = holder.act if old else holder.ask
        with as_usage_error():
            if self.governs(key):
                await send(await self._own(), "lend", token=key.token, loan=loan, **old)
            else:
                governor = await holder.governor_of(self.dialer, key)
                await send(governor, "replace" if old else "lend", loan=loan, **old)

    def salt_for(self, name: str) -> str:
        """For a registered loan that is made again and again, so that no other holder of its
        parent can make it too."""
        keyed = hashlib.blake2b(name.encode(), key=self.home.secret("governor"), person=b"salt")
        return keyed.hexdigest()[:24]

    async def parent(self, lent_key: Webkey) -> Webkey:
        if not self.governs(lent_key):
            raise FenceError("that key is another governor's; give the KEY that it was lent from")
        return lent_key.with_token((await self._ask("parent", token=lent_key.token))["token"])

    async def rotate(self, owner_key: Webkey) -> Webkey:
        return owner_key.with_token((await self._act("rotate", token=owner_key.token))["token"])

    async def remove(self, owner_key: Webkey, keep_in: Path | None = None) -> None:
        """Its data is moved to the folder `keep_in`. Without one, it is deleted."""
        await self._act("remove", token=owner_key.token, keepIn=str(keep_in or ""))

    async def details(self, owner_key: Webkey) -> ThingView:
        found = (await self._ask("details", token=owner_key.token))["details"]
        kind = found["kind"]
        options = declaration(kind).read_options(found["options"]) if kind else Options()
        return ThingView(kind, options, found["data"], found["place"], found["users"])

    async def change(
        self, owner_key: Webkey, old: Options, new: Options, needs: Sequence[str]
    ) -> None:
        args = {"token": owner_key.token, "old": old.text(), "options": new.text(), "needs": needs}
        own = await self._own()
        with holder.patiently(holder.MAKING_SECONDS + holder.PATIENCE, acts=True):
            await own.send("change", args).wait()

    async def undo(self, loans: Sequence[str], *, dry_run: bool) -> list[UndoStep] | None:
        """The loans are all of one thing. None if it keeps no history."""
        own = await self._own()
        with holder.patiently(holder.MAKING_SECONDS + holder.PATIENCE, acts=not dry_run):
            found = await own.send("undo", {"loans": loans, "dryRun": dry_run}).wait()
        return [UndoStep(*step.values()) for step in found["steps"]] if found["able"] else None

    async def offer(self, owner_key: Webkey) -> Interface:
        return (await holder.describe(await self._own(), owner_key.token, "offer")).interface

    async def accept(self, owner_key: Webkey, offered: Interface) -> None:
        await self._act("accept", token=owner_key.token, interfaceId=offered.id)

    async def rebind(self, owner_key: Webkey, ref: Webkey) -> None:
        await self._act("rebind", token=owner_key.token, key=ref.reveal())

    async def latest(self, **filters: object) -> tuple[list[EntryView], int]:
        """The newest calls, and the ledger's head. `Owner.latest` in the schema has the filters."""
        found = await self._ask("latest", **filters)
        return [EntryView(**entry) for entry in found["entries"]], found["head"]

    async def grown(self, since: int) -> int:
        """The ledger's head, once that is past `since` or a while has gone by."""
        return int((await self._ask("grown", since=since))["head"])

    async def things(self) -> list[str]:
        return list((await self._ask("things"))["names"])

    async def install(self, source: str) -> str:
        """Keep a scripted rule's source in my governor. Gives its hash."""
        with as_usage_error():
            return str((await self._ask("install", source=source))["sha256"])

    async def script(self, sha256: str) -> str:
        return str((await self._ask("script", sha256=sha256))["source"])

    async def suspended(self) -> list[Values]:
        return list((await self._ask("suspended"))["roots"])

    async def confirm(self, ids: Sequence[str], *, everything: bool = False) -> int:
        return int((await self._act("confirm", ids=ids, everything=everything))["count"])

    async def pause(self) -> int:
        return int((await self._ask("pause"))["ticket"])

    async def resume(self, ticket: int) -> None:
        await self._ask("resume", ticket=ticket)

    def governs(self, key: Webkey) -> bool:
        return key.socket == self._socket

    async def counts(self) -> Values:
        return await self._ask("counts")


@asynccontextmanager
async def open_owner(home: Home) -> AsyncIterator[Owner]:
    async with home_dialer(home) as dialer:
        yield Owner(home, dialer)
