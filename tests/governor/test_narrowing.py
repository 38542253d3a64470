"""For any key and any appended loan: the new key allows no more, and learns no more.

Both run against the real governor, on keys and calls that are drawn from a seed.
"""

import random
import re

import pytest
from support.world import calls, lend, new_calendar, thing, verdict

from fence.home import evidence
from fence.owner.lending import lend_as_owner
from vats import holder
from vats.errors import CallError
from vats.rules.catalog import rule_from_text

ANY_RULE = [
    *("allow(events, add)", "allow(add, cancel, reschedule)", "deny(add)", "deny(events)"),
    *("read_only()", "arg(title, one_of=[a, b])", "arg(reminder, max=5)", "budget(reminder, 25)"),
    *("max_calls(6)", "max_calls(2, on=[events])", 'max_calls(3, per="1h", on=[add])'),
    *("until('1d')", "until('2020-01-01', on=[cancel])", "not_before('1d', on=[reschedule])"),
    *("task(shut, on=[add])", "after(events, on=[add])", "after(add, same=start, on=[events])"),
    *("no_repeat()", "hide(title)", "hide(id)", "hide(events)", "hide(start, end)"),
    "came_from(title, events, fields=[title], or_=[a])",
    *('budget(reminder, 25, per="1d")', 'path("a", "b", args=[title])'),
    *["no_overlap()"] * 4,
    *("draft(events)", "draft(reschedule, cancel)"),
    *(
        "deny(events, or_ask=true)",
        "arg(title, equals=a, or_ask=true)",
        "max_calls(3, or_ask=true)",
    ),
]
# Only the owner can lend these. Each key has a task of its own, whose brief is "b".
TASK_RULES = [
    *("came_from(title, brief=true)", "came_from(title, events, brief=true, or_ask=true)"),
    *("not_after(events, on=[add])", "not_after(add, cancel, on=[events], or_ask=true)"),
]
SPANS = [{"start": f"2027-03-0{day}", "end": f"2027-03-0{day + 1}"} for day in range(1, 7)]


def some_rules(chance):
    return chance.sample(ANY_RULE, chance.randint(1, 3))


def some_call(chance, methods=("events", "add", "add", "reschedule", "cancel")):
    span, title, reminder = chance.choice(SPANS), chance.choice("abc"), chance.choice([0, 10])
    add = {"title": title, "reminder": reminder} | span
    args = {"events": span, "add": add, "reschedule": {"id": "x"} | span, "cancel": {"id": "x"}}
    return (method := chance.choice(methods)), args[method]


async def under_a_task(owner, key, rule):
    await owner.set_task(task := f"t{len(await owner.tasks())}", is_open=True)
    await owner.set_brief(task, "b")
    rules = [rule_from_text(each, None) for each in (f"task({task})", rule)]
    return await lend_as_owner(owner, key, rules, "test")


async def unanswered(owner, key):
    """Its thing, on which a call that asks is refused at once."""
    return (await (await holder.restore(owner.dialer, key))[0].impatient(0)).thing


@pytest.mark.parametrize("seed", range(3))
async def test_an_appended_loan_allows_nothing_that_the_key_would_refuse(owner, seed):
    """A twin of the old key, on a twin calendar, is given every call that reached the first."""
    chance, seen = random.Random(seed), set()
    for _ in range(12):
        loans, keys = [some_rules(chance) for _ in range(chance.randint(1, 2))], []
        tasked = chance.choice([*TASK_RULES, *[None] * 4])
        for _ in "ab":
            key = await new_calendar(owner)
            key = await under_a_task(owner, key, tasked) if tasked else key
            for rules in loans:
                key = await lend(owner, key, *rules)
            keys.append(key)
        new_key = await lend(owner, keys[0], *(appended := some_rules(chance)))
        new, twin = await unanswered(owner, new_key), await unanswered(owner, keys[1])
        for method, args in (some_call(chance) for _ in range(12)):
            seen.add(said := await verdict(new, method, **args))
            seq = (await owner.latest(count=1))[0][0].seq
            looks = evidence.whole_entry(owner.home, seq)["content"].get("looks", [])
            own_looks = looks[len(looks) - appended.count("no_overlap()") :] if looks else []
            if said in ("ok", "failed"):
                for look in own_looks:
                    assert await verdict(twin, "events", **look["args"]) == "ok", (loans, appended)
                assert await verdict(twin, method, **args) == said, (loans, appended, method)
            elif looks and "no_overlap()" in appended:
                break  # The old key may have paid for a look that its twin never made.
    assert {"ok", "failed"} < seen and len(seen) > 6


# What the old key may not know, and rules that keep it from knowing.
SECRETS = {
    "title": ["hide(title)", 'hide("events.title", on=[events])', "deny(events)"],
    "day": [
        "hide(events)",
        "allow(add, cancel)",
        "max_calls(0, on=[events])",
        "task(shut, on=[events])",
    ],
}


@pytest.mark.parametrize("secret", SECRETS)
async def test_an_appended_loan_learns_nothing_that_the_key_could_not(owner, secret):
    """Two calendars differ only in a secret. To the new key they have to look the same."""
    chance, differed = random.Random(secret), 0
    for round_ in range(16):
        keeps_it = round_ % 4  # Every fourth key is free to know, to show that this could tell.
        old = [chance.choice(SECRETS[secret])] if keeps_it else []
        old += [rule for rule in some_rules(chance) if keeps_it and rule != "no_overlap()"]
        appended = [*some_rules(chance)[: 3 * bool(keeps_it)], "no_overlap()"]
        script = [some_call(chance, ["events", "add"]) for _ in range(10)]
        learnt = [await all_learnt(owner, secret, world, old, appended, script) for world in (0, 1)]
        assert not keeps_it or learnt[0] == learnt[1], (old, appended)
        differed += learnt[0] != learnt[1]
    assert differed


async def all_learnt(owner, secret, world, old, appended, script):
    owner_key, learnt = await new_calendar(owner), []
    for day in (0, 2, 4):
        title, span = "xy"[world * (secret == "title")], SPANS[day + world * (secret == "day")]
        await (await thing(owner, owner_key)).call("add", title=title, **span)
    new_key = await lend(owner, await lend(owner, owner_key, *old), *appended)
    held = await (await holder.restore(owner.dialer, new_key))[0].impatient(0)
    for method, args in script:
        for target in (await held.rehearsal(), held.thing):
            try:
                learnt.append(await target.call(method, **args))
            except CallError as error:
                learnt.append(error.failure())
    learnt += [(c.method, c.args, c.rule, c.outcome, c.answer) for c in await calls(owner, new_key)]
    rules = [rule for loan in (await owner.describe(new_key)).loans for rule in loan.rules]
    learnt += [
        (rule.left, rule.state) for rule in rules if rule.name not in ("until", "not_before")
    ]
    for ask in await owner.asks():  # Or they would leave no room for the other world's.
        await owner.refuse(ask.id)
    # Ids are random, and deadlines move with the clock.
    return re.sub(r"[0-9a-f]{8}|\w{3} 20[\d-]+ at [\d:]+", "", str(learnt))
