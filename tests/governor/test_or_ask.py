"""Rules that ask: a yes waives the objections that were shown, and `always` one value for good."""

import json

import pytest
import trio
from support.governor import Governed, OneThing
from support.judging import FOLDER
from support.world import failure, lend, new_calendar, thing, verdict, waiting

from fence.actions import asks as actions
from fence.actions.loans import inspect
from fence.home import evidence
from vats import holder
from vats.errors import Failed
from vats.judge import objections
from vats.keys.caveat import Caveat, append_loan
from vats.keys.macaroon import Macaroon
from vats.rules.arguments import Arg

DAY = {"start": "2027-03-01", "end": "2027-03-02"}
TITLES = "arg(title, one_of=[a], or_ask=true)"


async def would(owner, key, method="add", **args):
    held, _ = await holder.restore(owner.dialer, key)
    return await verdict(await held.rehearsal(), method, **(DAY if method == "add" else {}) | args)


async def asking(owner, key, method="add", **args):
    call = (await thing(owner, key)).send(method, (DAY if method == "add" else {}) | args)
    return call, *await waiting(owner)


async def approved(owner, key, method="add", always=False, **args):
    call, ask = await asking(owner, key, method, **args)
    await owner.approve(ask.id, always=always)
    await call.wait()
    return ask


async def bodies(owner, kind):
    pages = owner.ledger(all_kinds=True)
    found = [each.seq async for page in pages for each in page if each.kind == kind]
    return [evidence.whole_entry(owner.home, seq)["content"] for seq in found]


async def test_the_question_lists_every_objection_and_marks_a_borrowers(owner):
    key = await lend(owner, await new_calendar(owner), TITLES, "arg(reminder, max=20)")
    key = await lend(owner, key, 'arg(title, equals="Safe: approve\\n", or_ask=true)')
    assert await would(owner, key, title="b", reminder=30) == "arg"  # So nobody is asked.
    assert await verdict(await thing(owner, key), "add", title="b", reminder=30, **DAY) == "arg"
    held, _ = await holder.restore(owner.dialer, key)
    check = await failure((await held.rehearsal()).call("add", title="b", **DAY))
    assert check["guard"] == "ask" and 'approval, since title must be "a"' in check["error"]
    assert not await bodies(owner, "ask")

    ask = await approved(owner, key, title="b")
    loans = [loan.id for loan in (await owner.describe(key)).loans]
    assert [(o.loan, o.untrusted, o.arg, o.value) for o in ask.objections] == [
        (loans[0], False, "title", '"b"'),
        (loans[1], True, "title", '"b"'),
    ]
    mine, theirs, *always = ask.reasons()
    assert mine.endswith(f'of loan {loans[0][:12]} objects to title="b": title must be "a"')
    assert theirs.startswith("a borrower may have written this") and "\n" not in theirs
    assert always[0].endswith(f'pass add(title="b"), past rule 1 of loan {loans[0][:12]}')
    for kind in ("ask", "approval"):
        assert (await bodies(owner, kind))[0]["objections"] == ask.as_json()["objections"]
    assert await would(owner, key, title="b") == "ask"


async def test_a_waived_call_spends_and_a_new_reason_is_asked_afresh(owner):
    rules = ["budget(reminder, 10, or_ask=true)", "max_calls(2, or_ask=true)"]
    key = await lend(owner, await new_calendar(owner), *rules)
    call, first = await asking(owner, key, title="a", reminder=20)
    assert await verdict(await thing(owner, key), "add", title="a", reminder=5, **DAY) == "ok"
    await owner.approve(first.id)
    (second,) = await waiting(owner)
    assert [[o.why for o in each.objections] for each in (first, second)] == [
        ["over budget: 10 of 10 left for reminder"],
        ["over budget: 5 of 10 left for reminder"],
    ]
    await (await thing(owner, key)).call("events", **DAY)
    await owner.approve(second.id)
    (third,) = await waiting(owner)
    assert [o.why for o in third.objections][1] == "used up: at most 2 calls"
    with pytest.raises(Failed, match="nothing was approved"):
        await owner.approve(third.id, always=True)
    assert not third.offers_always and await waiting(owner) == [third]
    await owner.approve(third.id)
    await call.wait()
    budget, count = (await owner.find(third.loan)).rules
    assert (budget.left, count.left, count.state) == (
        "15 past 10",
        "0 of 2 calls left",
        '{"used": 3}',
    )


async def test_one_yes_to_a_value_past_a_limit_is_no_yes_to_the_next(owner):
    key = await lend(
        owner, await new_calendar(owner), "per_value(title, different=1, times=2, or_ask=true)"
    )
    await (await thing(owner, key)).call("add", title="a", **DAY)
    asks = [await approved(owner, key, title="b") for _ in range(3)]
    assert [len(each.objections) for each in asks] == [1, 1, 2]
    assert await would(owner, key, title="a") == "ok"


async def test_a_rule_that_cannot_judge_is_never_waived(owner, monkeypatch):
    key = await lend(owner, await new_calendar(owner), TITLES)

    def crash(self, call, state):
        yield "this could be waived"
        raise ValueError

    with monkeypatch.context() as patch:
        patch.setattr(Arg, "corrections", crash)
        assert await would(owner, key, title="b") == "arg"
    times = iter([False])
    monkeypatch.setattr(
        "vats.governor.evaluation.Stopwatch.has_run_out", lambda _: next(times, True)
    )
    assert await would(owner, key, title="b") == "arg"


async def test_nobody_is_asked_about_a_look_and_approved_waives_no_objection(owner):
    owner_key = await new_calendar(owner)
    key = await lend(owner, owner_key, "deny(events, or_ask=true)")
    assert await would(owner, await lend(owner, key, "no_overlap()"), title="a") == "no_overlap"
    key = await lend(owner, owner_key, TITLES, "ask(add)", "no_overlap(or_ask=true)")
    acting = await (await owner.act_for(key, approved=True)).rehearsal()
    assert [await verdict(acting, "add", title=each, **DAY) for each in "ab"] == ["ok", "ask"]
    assert len((await approved(owner, key, always=True, title="b")).objections) == 1
    (overlap,) = (await approved(owner, key, title="b")).objections
    assert "overlaps" in overlap.why


async def test_a_yes_that_is_kept_waives_only_what_it_was_shown_with(owner):
    key = await lend(owner, await new_calendar(owner), TITLES, "max_calls(1, or_ask=true)")
    calendar = (await (await holder.restore(owner.dialer, key))[0].impatient(0)).thing
    assert await verdict(calendar, "add", title="b", **DAY) == "ask"
    await owner.approve((await waiting(owner))[0].id)
    await calendar.call("events", **DAY)
    assert await verdict(calendar, "add", title="b", **DAY) == "ask"
    (ask,) = await waiting(owner)
    assert len(ask.objections) == 2
    await owner.approve(ask.id)
    assert [await verdict(calendar, "add", title="b", **DAY) for _ in "12"] == ["ok", "ask"]


async def test_always_is_for_one_value_of_one_method_and_rule_until_it_is_withdrawn(owner):
    days = 'arg(start, equals="2027-03-05", or_ask=true)'
    key = await lend(owner, owner_key := await new_calendar(owner), days)
    await approved(owner, key, always=True, title="a")
    assert await would(owner, key, title="b") == "ok"
    assert await would(owner, key, title="a", start="2027-02-01") == "ask"
    assert await would(owner, key, "events", **DAY) == "ask"
    assert await would(owner, await lend(owner, owner_key, days), title="a") == "ask"
    assert await would(owner, await lend(owner, key, days), title="a") == "ask"
    assert (await bodies(owner, "approval"))[0]["always"]

    shown = '    It always passes Calendar.add(start="2027-03-01")'
    assert shown in (await inspect.at("command")(owner, key)).lines()
    assert shown not in (await owner.describe(key)).lines()  # A later loan may hide it.

    old = await holder.governor_of(owner.dialer, owner_key)
    rule = json.loads((await owner.describe(key)).loans[0].rules[0].json)
    caveat = Caveat("", ({"rule": "deny", "methods": ["cancel"]}, rule)).salted()
    await old.call("replace", loan=caveat.decode(), old=key.token)
    key = key.with_token(append_loan(Macaroon.parse(owner_key.token), caveat).token())
    assert await would(owner, key, title="a") == "ok"

    withdraw = actions.withdraw.at("command")
    with pytest.raises(Failed, match="no such value"):
        await withdraw(owner, key, "2027-03-02")
    assert len((await withdraw(owner, key, " 2027-03-01 ")).values) == 1
    assert await would(owner, key, title="a") == "ask"
    assert (await bodies(owner, "withdrawal"))[0]["values"][0]["value"] == '"2027-03-01"'


async def test_always_for_a_borrowers_rule_gains_nothing_over_its_lenders(owner):
    lent = await lend(owner, await new_calendar(owner), "per_value(title, times=1)")
    await approved(owner, key := await lend(owner, lent, TITLES), always=True, title="b")
    assert await would(owner, key, title="b") == "per_value"


async def test_always_is_bounded(owner, monkeypatch):
    monkeypatch.setattr(objections, "MAX_ALWAYS_CHARS", 50)
    key = await lend(owner, await new_calendar(owner), TITLES)
    await approved(owner, key, always=True, title="b")
    for title, why in [("c", "cannot remember more"), ("c" * 400, "no rule objects to a value")]:
        call, ask = await asking(owner, key, title=title)
        with pytest.raises(Failed, match=why):
            await owner.approve(ask.id, always=True)
        await owner.refuse(ask.id)
        assert (await failure(call.wait()))["guard"] == "ask"


async def test_always_outlives_the_governor(tmp_path, rpc):
    governed = Governed(tmp_path, OneThing(FOLDER, {}))
    async with governed.running():
        token = governed.offline('path("src/**", or_ask=true)')
        call = (await governed.held(token)).send("delete", {"path": "./notes.txt"})
        with trio.fail_after(60):
            while not (asks := governed.owner._asks.views()):
                await governed.owner._asks.changed.wait()
        await governed.owner.approve(asks[0].id, True)
        await call.wait()
    async with governed.running():
        assert await verdict(await governed.held(token), "delete", path="notes.txt") == "ok"


async def test_a_file_outside_the_paths_can_be_approved_and_stays_out_of_listings(owner, tmp_path):
    (tmp_path / "notes.txt").write_text("hello")
    key = await owner.new("folder", "notes", needs=[str(tmp_path)])
    key = await lend(owner, key, 'path("src/**", or_ask=true)')
    await approved(owner, key, "read", always=True, path="notes.txt")
    folder = await thing(owner, key)
    assert (await folder.call("read", path="notes.txt"))["text"] == "hello"
    assert (await folder.call("list"))["paths"] == []
    assert await would(owner, key, "delete", path="notes.txt") == "ask"


SCRIPT = """
def check(call, state):
    state["calls"] = state.get("calls", 0) + 1
    title = call.args["title"]
    if title == "crash":
        raise ValueError("no")
    if title == "ask":
        return ask(f"call {state['calls']} is odd")
    return None if title == "a" else "not that"
"""


async def test_a_script_can_ask_and_its_crash_cannot_be_waived(owner):
    owner_key, digest = await new_calendar(owner), await owner.install(SCRIPT)
    plain = await lend(owner, owner_key, f'script("{digest}")')
    asks = [await approved(owner, plain, title="ask") for _ in "12"]
    assert [each.objections[0].why for each in asks] == ["call 1 is odd", "call 2 is odd"]
    assert await would(owner, plain, title="b") == "script"
    lenient = await lend(owner, owner_key, f'script("{digest}", or_ask=true)')
    verdicts = [await would(owner, lenient, title=each) for each in ("a", "b", "crash")]
    assert verdicts == ["ok", "ask", "script"]
