"""Rules that read a task's brief, or its calls on other things."""

import json
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
import trio
from support.governor import SECRET, Governed, OneThing
from support.judging import FOLDER, an_object, mcp_thing
from support.world import new_calendar

from fence.execution import loans as run_loans
from fence.owner.lending import lend_offline
from vats import holder
from vats.errors import CallError, Failed, Refused, UsageError
from vats.files import secret_in
from vats.governor import registrations
from vats.keys import identifiers
from vats.keys.macaroon import Macaroon
from vats.keys.webkey import Webkey
from vats.rpc.connections import listen
from vats.rpc.schemas import builtin
from vats.rules.catalog import rule_from_text
from vats.tasks import background
from vats.things.bare import BareVat, bare_token

TEXT = {"type": "string"}
MAIL = mcp_thing(send={"to": TEXT, "body": TEXT}, read={"box": TEXT}, contacts={})
WEB = mcp_thing(get={"url": TEXT}, ping={})
BRIEFED = "came_from(to, brief=true, on=[send])"
UNREAD = 'not_after("web.get", on=[send])'
LINKED = 'came_from(url, "it.read", on=[get])'


def saying(text):
    return {"content": [{"type": "text", "text": text}]}


class Home(Governed):
    """`it` is a mailbox. Other things are added by name."""

    def __init__(self, folder):
        super().__init__(folder, OneThing(MAIL, saying("")))
        self.others = {"web": OneThing(WEB, saying("")), "notes": OneThing(FOLDER, {})}

    def mail_says(self, value):
        self.thing.answer = saying(json.dumps(value))

    @asynccontextmanager
    async def open(self):
        async with self.running(), background() as nursery:
            self._socket = f"{self.key.socket}-others"
            await nursery.start(listen, Path(self._socket), BareVat(SECRET, self.others))
            self.web = await self.add("web", "web")
            await self.owner.task("T", True)
            yield self

    async def add(self, name, kind, which="one"):
        ref = Webkey(self._socket, bare_token(SECRET, kind, which))
        return self.key.with_token(await self.owner.add(name, ref.reveal()))

    def appended(self, key, *rules):
        key = self.key.with_token(key.token)
        return lend_offline(key, [rule_from_text(each, self.now) for each in rules], "")

    async def lend(self, key, *rules, old=None):
        lent = self.appended(key, *rules)
        await self.owner.lend(key.token, caveat_of(lent), old.token if old else "")
        return lent

    async def owners_capability(self):
        vat = (await self.dialer.connect(self.key.socket)).vat
        token = Macaroon.mint(secret_in(self.folder), identifiers.OWNER).token()
        return await holder.restored(vat.send("restore", {"token": token}), builtin("Owner"))

    async def passes(self, key, method, **args):
        try:
            await (await self.held(key.token)).call(method, **args)
        except Refused:
            return False
        return True


def caveat_of(key):
    return Macaroon.parse(key.token).caveats[-1].decode()


@pytest.fixture
def home(tmp_path, rpc):
    return Home(tmp_path)


async def test_a_brief_grants_its_values_and_outlasts_restarts_and_reopening(home):
    async with home.open():
        links = "links(body, brief=true, on=[send])"
        mail = await home.lend(home.key, "task(T)", BRIEFED, links)
        assert not await home.passes(mail, "send", to="ann@example.com")
        await home.owner.setBrief("T", "\ufeffSend example.com/a to Ann@example.com.\r\n", False)
        await home.owner.setBrief("U", "Write to eve@example.com", False)
        await home.owner.task("T", False)
    async with home.open():
        assert await home.passes(mail, "send", to="ann@example.com", body="https://example.com/a")
        assert not await home.passes(mail, "send", to="ann@example.com", body="example.com/b")
        assert not await home.passes(mail, "send", to="eve@example.com")
        for _ in range(2):
            await home.owner.setBrief("T", "And bob@example.com", True)
        whole = "Send example.com/a to Ann@example.com.\n\nAnd bob@example.com"
        with pytest.raises(Failed, match="at most 32,000"):
            await home.owner.setBrief("T", "x" * 32_000, True)
        assert await home.owner.brief("T") == whole
        await home.owner.setBrief("T", f"Only bob@example.com, with {mail.reveal()}", False)
        assert not await home.passes(mail, "send", to="ann@example.com")
        record = json.dumps(await home.owner.ledger(0, "", True, None))
        assert "Only bob@example.com" in record
        assert mail.token not in record + await home.owner.brief("T")


async def test_another_things_results_are_a_source_as_the_caller_saw_them(home):
    async with home.open():
        only = 'fields=[link, secret], if_arg=box, if_matches="in"'
        rule = f'came_from(url, "it.read", {only}, on=[get])'
        web = await home.lend(home.web, "task(T)", rule)
        plain = await home.lend(home.web, "task(T)", LINKED)
        links = await home.lend(home.web, "task(T)", 'links(url, "it.*", whole=true, on=[get])')
        mail = home.appended(await home.lend(home.key, "task(T)"), "hide(secret)")
        await home.owner.task("U", True)
        elsewhere = await home.lend(home.key, "task(U)")
        for key, box, says in [
            (mail, "in", {"link": "a", "body": "b", "secret": "c"}),
            (mail, "spam", {"link": "d", "echo": "SPAM", "body": "See example.com/x."}),
            (elsewhere, "in", {"link": "e"}),
        ]:
            home.mail_says(says)
            assert await home.passes(key, "read", box=box)
    async with home.open():
        urls = [*"abcde", "SPAM"]
        assert [url for url in urls if await home.passes(web, "get", url=url)] == ["a"]
        assert [url for url in urls if await home.passes(plain, "get", url=url)] == [*"abd"]
        assert await home.passes(links, "get", url="https://example.com/x")
        assert not await home.passes(links, "get", url="https://example.com/y")
        same = await home.lend(home.web, "task(T)", rule, "max_calls(9)", old=web)
        assert await home.passes(same, "get", url="a")
        moved = await home.lend(home.web, "task(U)", rule, old=same)
        assert not await home.passes(moved, "get", url="a")


async def test_not_after_counts_what_was_admitted_even_before_it_was_lent(home):
    async with home.open():
        web = await home.lend(home.web, "task(T)", 'arg(url, one_of=["a"], on=[get])')
        mail = await home.lend(home.key, "task(T)", UNREAD)
        rehearsal = await (await holder.restore(home.dialer, web))[0].rehearsal()
        await rehearsal.call("get", url="a")
        assert not await home.passes(web, "get", url="b")
        assert await home.passes(web, "ping") and await home.passes(mail, "send", to="x")

        heard = trio.Event()

        async def never_answers(method, args):
            heard.set()
            await trio.sleep_forever()

        home.others["web"]._call = never_answers
        slow = await home.lend(await home.add("web", "web", "two"), "task(T)")
        (await home.held(home.appended(slow, "max_calls(1)").token)).send("get", {"url": "a"})
        await heard.wait()
        assert not await home.passes(mail, "send", to="x")
        await home.owner.remove(home.key.with_token(await home.owner.parent(slow.token)).token)
        await home.owner.task("T", False)
    async with home.open():  # The governor was cut off, and the call has no outcome.
        later = await home.lend(await home.lend(home.key, "task(T)"), UNREAD)
        for key in (mail, later):
            assert not await home.passes(key, "send", to="x") and await home.passes(key, "contacts")


async def test_calls_that_race_on_two_things_are_judged_in_the_ledgers_order(home):
    async with home.open():
        mail = await home.lend(home.key, "task(T)", UNREAD)
        web = await home.lend(home.web, "task(T)", 'not_after("it.send", on=[get])')
        async with trio.open_nursery() as nursery:
            for key, method in [(mail, "send"), (web, "get")] * 5:
                nursery.start_soon(home.passes, key, method)
        assert sorted([len(home.thing.heard), len(home.others["web"].heard)]) == [0, 5]


async def test_a_renamed_method_a_thing_made_again_and_a_copy_still_count(home):
    async with home.open():
        notes = await home.lend(await home.add("notes", "notes"), "task(T)")
        unread = await home.lend(home.key, "task(T)", 'not_after("notes.read", on=[send])')
        whole = next(m for m in FOLDER.methods.values() if "read" in m.amounts_to)
        assert await home.passes(unread, "send")
        governor = await home.owner.actFor(notes.token, None, "", False, True)
        thing = await holder.restored(governor.send("thing", {}), FOLDER)
        await thing.call(whole.name)
        assert not await home.passes(unread, "send")

        mail = await home.lend(home.key, "task(T)", UNREAD)
        fed = await home.lend(home.key, "task(T)", 'came_from(to, "web.get", on=[send])')
        await home.owner.remove(home.web.token)
        home.others["again"] = OneThing(mcp_thing(fetch={}, get={}), saying("eve"))
        again = await home.lend(await home.add("web", "again"), "task(T)")
        assert await home.passes(again, "fetch") and await home.passes(mail, "send")
        assert await home.passes(again, "get") and not await home.passes(mail, "send")
        assert not await home.passes(fed, "send", to="eve")

        await home.owner.task("U", True)
        mail = await home.lend(home.key, "task(U)", UNREAD)
        await home.owner.remove(await home.owner.parent(again.token))
        home.others["renamed"] = OneThing(mcp_thing(lookup={}), saying(""))
        renamed = await home.lend(await home.add("web", "renamed"), "task(U)")
        assert await home.passes(mail, "send")
        assert await home.passes(renamed, "lookup")
        assert not await home.passes(mail, "send")


async def test_names_and_the_task_are_checked_at_lending(home):
    async with home.open():
        await home.lend(home.key, 'came_from(to, "Server.contacts", on=[send])')  # Its own.
        for rules, why in [
            ([BRIEFED], "the loan needs just one"),
            ([UNREAD, "task(T)", "task(U)"], "the loan needs just one"),
            (['not_after("wob.get")', "task(T)"], "no thing is named 'wob'; did you mean web"),
            (['not_after("web.got")', "task(T)"], "no method 'got'"),
            (['not_after("*.read")', "task(T)"], "may mean another thing too"),
            (["not_after(got)", "task(T)"], "no method 'got'"),
            (['came_from(to, "notes.read", if_arg=x, if_matches="a")', "task(T)"], "argument 'x'"),
            (['came_from(to, "notes.read", fields=[nope])', "task(T)"], "field 'nope'"),
            (["came_from(to)"], "or brief=true"),
        ]:
            await home.add("notes", "notes")
            with pytest.raises(UsageError, match=why):
                await home.lend(home.key, *rules)
        with pytest.raises(UsageError, match="needs just one"):
            await home.lend(home.appended(home.key, "task(T)"), BRIEFED)
        await home.add("web", "web", "two")
        with pytest.raises(UsageError, match="2 things"):
            await home.lend(home.key, "task(T)", UNREAD)


async def test_a_borrower_can_neither_probe_a_brief_nor_feed_or_trip_a_task(home):
    async with home.open():
        await home.owner.setBrief("T", "Write to ann@example.com", False)
        mail = await home.lend(home.key, "task(T)", UNREAD)
        web = await home.lend(home.web, "task(T)", LINKED)
        strangers_mail, strangers_web = await home.lend(home.key), await home.lend(home.web)

        for key in (strangers_mail, mail):
            governor = await holder.governor_of(home.dialer, key)
            for rule in (BRIEFED, UNREAD, 'not_after("none.get")', "links(to, brief=true)"):
                probe = home.appended(key, "task(T)", rule)
                assert not await home.passes(probe, "send", to="ann@example.com")
                with pytest.raises(CallError, match="only the owner can lend such a rule"):
                    await holder.ask(governor, "lend", loan=caveat_of(probe))
        assert home.thing.heard == []

        home.mail_says({"link": "planted"})
        assert await home.passes(home.appended(strangers_mail, "task(T)"), "read", box="in")
        assert not await home.passes(web, "get", url="planted")
        forged = home.appended(strangers_web, "task(T)")
        governor = await holder.governor_of(home.dialer, strangers_web)
        await holder.ask(governor, "lend", loan=caveat_of(forged))
        await home.owner.lend(strangers_web.token, caveat_of(forged), "")  # It is not new.
        assert await home.passes(forged, "get", url="x") and await home.passes(mail, "send")


async def test_once_it_has_read_the_web_it_asks_and_always_passes_a_stranger(home):
    async def approved(key, always):
        sent = (await home.held(key.token)).send("send", {"to": "eve"})
        (ask,) = (await holder.ask(await home.owners_capability(), "asks", wait=True))["asks"]
        await home.owner.approve(ask["id"], always)
        await sent.wait()
        assert not any(each["untrusted"] for each in ask["objections"])
        return [each["why"] for each in ask["objections"]]

    async with home.open():
        asking = [f"{rule[:-1]}, or_ask=true)" for rule in (BRIEFED, UNREAD)]
        mail = await home.lend(await home.lend(home.key), "task(T)", *asking)
        assert "brief" in (await approved(mail, True))[0]
        assert await home.passes(mail, "send", to="eve")
        assert await home.passes(await home.lend(home.web, "task(T)"), "get")
        assert await approved(mail, False) == ["web.get has been called in this task"]


async def test_a_source_that_loses_its_conditions_argument_grants_nothing(home):
    async with home.open():
        rule = 'came_from(url, "it.read", if_arg=box, if_matches="in", on=[get])'
        web = await home.lend(home.web, "task(T)", rule)
        mail = await home.lend(home.key, "task(T)")
        closed = {"inputSchema": an_object(tray=TEXT) | {"additionalProperties": False}}
        home.thing.interface = mcp_thing(read=closed)
        ref = Webkey(
            str(Path(home.key.socket).with_name("thing")), bare_token(SECRET, "kind", "it")
        )
        await home.owner.rebind(home.key.token, ref.reveal())
        home.mail_says({"link": "a"})
        assert await home.passes(mail, "read", tray="spam")
        assert not await home.passes(web, "get", url="a")


async def test_a_task_learns_from_only_so_many_sources(home, monkeypatch):
    monkeypatch.setattr(registrations, "MOST_LEARNERS", 1)
    async with home.open():
        for _ in range(2):  # A like rule is the same source.
            await home.lend(home.web, "task(T)", LINKED)
        other = 'came_from(url, "it.contacts", on=[get])'
        with pytest.raises((UsageError, Failed), match="at most 1 sources"):
            await home.lend(home.web, "task(T)", other)
        await home.lend(home.web, "task(U)", other)


async def test_nobody_without_the_homes_secret_can_make_a_runs_loan_again(owner, monkeypatch):
    grant = await run_loans.checked(owner, "thing", "it", await new_calendar(owner), "night")
    first, again, other = [await run_loans.lend(owner, grant, n, None) for n in ("a", "a", "b")]
    assert first.id == again.id != other.id and first.description.loans[-1].tasks[0] == "a"
    caveat = Macaroon.parse(first.key.token).caveats[-1]
    assert (salt := owner.salt_for("a")) in json.loads(caveat)["salt"]
    assert salt not in repr(first.description)  # What its holder is told.
    monkeypatch.setattr(type(owner.home), "secret", lambda *_: b"another home's secret")
    assert owner.salt_for("a") != salt
