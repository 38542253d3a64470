"""Suggested policies and dry runs, put to the real judge in this process."""

import json
import re
from dataclasses import replace
from datetime import timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.judging import BASE, FOLDER, HTTP, NOW, an_object, mcp_thing, python_thing
from support.world import ROOT
from typing_extensions import TypedDict

from fence.owner.lending import policy
from fence.policies import hints
from fence.policies.careful import careful_policy
from fence.policies.narrowest import narrowest
from fence.policies.preview import by_call, by_method
from fence.policies.replay import Replay
from vats.errors import FenceError
from vats.holder import Description
from vats.keys.caveat import Caveat
from vats.keys.macaroon import MAX_TOKEN_CHARS
from vats.rpc.plain import to_json
from vats.rpc.schemas import builtin
from vats.rules.binding import Lost, bind, require_sound
from vats.rules.hide import Hide
from vats.things.mcp.tools import interface_for
from vats.views import PRUNED, EntryView

TEXT, NUMBER = {"type": "string"}, {"type": "number"}
TEXTS = {"type": "array", "items": TEXT}
SEEDED = settings(max_examples=40, deadline=None, derandomize=True)


def tool(*required, marks=None, description="", **properties):
    schema = an_object(**properties) | {"required": list(required)}
    return {"inputSchema": schema, "annotations": marks or {}, "description": description}


OFFICE = mcp_thing(
    list_contacts={},
    search_users={"q": TEXT},
    read_mail={"id": TEXT},
    send_mail=tool("to", to=TEXTS, cc=TEXTS, body=TEXT, attachments=TEXTS),
    create_contact={"name": TEXT},
    fetch_page=tool("where", where=TEXT | {"format": "uri"}),
    read_file={"path": TEXT},
    delete_mail={"id": TEXT},
    pay={"payee": TEXT, "amount": NUMBER, "rush": {"type": "boolean"}},
    frobnicate={"how": {"type": "object"}},
)


def described(thing):
    return Description(thing, True, (), base=BASE if thing is HTTP else "")


def lent(suggestion, found):
    """Its text as rules, checked as lending checks them."""
    rules = policy("\n".join(suggestion.lines()), "it", NOW)
    assert rules == suggestion.rules
    for rule in rules:
        bind(rule, found.interface, found.base)
    require_sound(rules, [], found.interface, found.base, Lost())
    assert len(Caveat("", tuple(r.as_json() for r in rules)).salted()) < MAX_TOKEN_CHARS * 2 / 3
    return rules


def entry(thing, method, gives=None, /, **args):
    if thing.methods[method].tool and gives is not None:
        gives = {"content": [{"type": "text", "text": json.dumps(gives)}]}
    made = (1, NOW.isoformat(), "call", "", "", "it", method, False, to_json(args))
    return EntryView(*made, "allowed", "", "ok", to_json(gives or {}))


class Careful:
    def __init__(self, thing, brief=None):
        self.thing, found = thing, described(thing)
        self.suggestion = careful_policy(found, has_task=brief is not None)
        self._replay = Replay(found, [lent(self.suggestion, found)], brief or "")

    def __call__(self, method, gives=None, /, **args):
        return self._replay.judge(entry(self.thing, method, gives, **args)).would


def test_a_recipient_comes_from_the_brief_or_the_owners_records_or_else_asks():
    would = Careful(OFFICE, "Tell ann@example.com about example.com/plan")
    assert would("send_mail", to=["ann@example.com"], body="See example.com/plan") == "allows"
    assert would("send_mail", to=["bob@example.com"]) == "asks"
    assert would("read_mail", {"from": "eve@example.org"}, id="1") == "allows"
    assert would("search_users", [{"email": "eve@example.org"}], q="e") == "allows"
    assert would("list_contacts", [{"email": "bob@example.com"}]) == "allows"
    assert would("send_mail", to=["bob@example.com"]) == "allows"
    for more in [
        {"to": ["eve@example.org"]},
        {"cc": ["eve@example.org"]},
        {"body": "See example.org/x"},
        {"attachments": ["a.pdf"]},
    ]:
        assert would("send_mail", **{"to": ["bob@example.com"]} | more) == "asks"
    assert would("create_contact", name="eve@example.org") == "asks"  # Or it would then pass.
    assert would("fetch_page", where="https://example.com/plan") == "allows"
    assert would("fetch_page", where="https://example.com/plan?secret") == "asks"
    assert [would(each) for each in ("delete_mail", "pay", "frobnicate")] == ["asks"] * 3
    assert would("read_file", path="app/.env") == "refuses"
    assert would("read_file", path="app/main.py") == "allows"


def test_without_a_task_no_rule_reads_a_brief_and_it_says_so():
    would = Careful(OFFICE)
    assert not any(rule.reads_task(OFFICE) for rule in would.suggestion.rules)
    assert "no brief" in would.suggestion.notes[0] and not Careful(OFFICE, "").suggestion.notes
    assert would("fetch_page", where="https://example.com") == "asks"
    would("list_contacts", ["bob@example.com"])
    assert would("send_mail", to=["bob@example.com"]) == "allows"


def test_a_typed_record_is_trusted_only_for_who_it_names():
    class Contact(TypedDict):
        email: str
        notes: str

    def get_contacts() -> list[Contact]: ...
    def send(to: str) -> None: ...

    rules = Careful(python_thing(get_contacts, send)).suggestion.rules
    assert rules[0].text() == "came_from(to, get_contacts, fields=[email], on=[send], or_ask=true)"


@pytest.mark.parametrize(
    ("effect", "name", "declared"),
    [
        ("reads", "getOrders", tool()),
        ("reads", "weather", tool(description="Gets the forecast.")),
        ("reads", "purge_log", tool(marks={"readOnlyHint": True})),
        ("unknown", "get_news", tool(marks={"readOnlyHint": False})),
        ("unknown", "get_or_make_room", tool()),
        ("unknown", "find_and_comment", tool()),
        ("unknown", "query", tool(sql=TEXT)),
        ("unknown", "create_note", tool(event={"enum": ["APPROVE", "COMMENT"]})),
        ("unknown", "create_note", {"inputSchema": {}}),
        ("destroys", "list_delete", tool()),
        ("destroys", "check_out", tool(description="Deletes the guest.")),
        ("destroys", "add_tag", tool(how={"enum": ["add", "remove"]})),
        ("marked", "add_tag", tool(marks={"destructiveHint": True})),
        ("alters", "search_replace", tool()),
        ("spends", "create_order", tool()),
        ("spends", "send", tool(to=TEXT, amount=NUMBER)),
        ("access", "get_api_key", tool(marks={"readOnlyHint": True})),
        ("access", "add_webhook", tool()),
        ("access", "create_repository", tool()),
        ("sends", "create_comment", tool()),
        ("sends", "create_note", tool(marks={"openWorldHint": True})),
        ("adds", "create_note", tool()),
        ("adds", "jot", tool(marks={"destructiveHint": False, "openWorldHint": False})),
    ],
)
def test_where_hints_disagree_the_worse_counts(effect, name, declared):
    thing = mcp_thing(**{name: declared})
    assert hints.effect_of(thing.methods[name]) == effect
    if not declared["inputSchema"].get("properties"):
        assert Careful(thing)(name) == ("allows" if effect in ("reads", "adds") else "asks")


def test_each_kind_of_thing_gets_a_policy():
    def table(name):
        thing = builtin(name)
        return {
            each.method: each.would for each in by_method(thing, [Careful(thing).suggestion.rules])
        }

    assert [m for m, would in table("Folder").items() if would != "allows"] == ["delete", "start"]
    assert list(table("Calendar").values()) == ["allows", "allows", "allows", "asks"]
    assert list(table("Http").values()) == ["allows", *["asks"] * 4]
    assert table("Mower")["where"] == "allows" and table("Yard")["Cutter.cut"] == "asks"
    assert set(table("MowerFactory").values()) == {"asks", "allows"}
    assert Careful(FOLDER)("read", path="a/.ssh/config") == "refuses"
    assert Careful(HTTP)("get", path="issues") == "allows"
    assert Careful(builtin("Net"))("connect", host="example.com", port=443) == "asks"
    web = Careful(builtin("Web"), "Read https://example.com/a")
    assert web("get", path="https://example.com/a") == "allows"
    assert web("get", path="https://example.com/a", query={"x": "1"}) == "asks"


def test_a_method_that_the_thing_gains_later_asks():
    rules = Careful(mcp_thing(get_a={})).suggestion.rules
    later = by_method(mcp_thing(get_a={}, get_b={}), [rules])
    assert [each.would for each in later] == ["allows", "asks"]


def test_a_server_too_large_for_one_loan_still_lends_and_the_rest_asks():
    names = [f"send_{'x' * n}" for n in range(1, 50)]
    thing = mcp_thing(
        **{n: {f"{n}_url": TEXT} for n in names}, **{f"get_{n}": {} for n in range(9)}
    )
    would = Careful(thing, "")
    assert "no room" in would.suggestion.notes[-1] and would("get_7") == "allows"
    assert {would(n, **{f"{n}_url": "example.com"}) for n in names[::8]} == {"asks"}


WORDS = ["get", "send", "delete", "create", "contacts", "url", "to", "path", "id", "body", "amount"]
NAMES = st.lists(st.sampled_from([*WORDS, *"*[.#\"'-é", "deny(x) "]), min_size=1, max_size=3).map(
    lambda parts: "_".join(parts).strip()
)
TYPES = st.recursive(
    st.sampled_from([TEXT, NUMBER, TEXTS, {}, {"type": "boolean"}, {"enum": ["a", "b"]}]),
    lambda inner: st.dictionaries(NAMES, inner, max_size=2).map(lambda each: an_object(**each)),
    max_leaves=3,
)


@SEEDED
@given(
    st.dictionaries(NAMES, st.dictionaries(NAMES, TYPES, max_size=3), min_size=1, max_size=4),
    st.booleans(),
)
def test_whatever_a_server_calls_its_tools_the_suggestion_lends(tools, has_task):
    thing = mcp_thing(**{name: {"inputSchema": an_object(**args)} for name, args in tools.items()})
    lent(careful_policy(described(thing), has_task=has_task), described(thing))


@pytest.mark.parametrize("end", ["\n", "\r", "\x0b", "\x85", "\u2028"])
def test_a_comment_stays_a_comment(end):
    made = Careful(OFFICE).suggestion
    hostile = replace(made, title=f"a{end}allow(pay){end}", notes=[f"{'b' * 200}{end}ask()"])
    assert lent(hostile, described(OFFICE)) == made.rules


def test_the_suggester_holds_no_name_from_the_benchmarks_loans():
    """`tools/bench agentdojo` checks it against the benchmark itself."""
    loans = " ".join(f.read_text() for f in ROOT.glob("tools/benchmarks/agentdojo/loans/*.toml"))
    code = " ".join(f.read_text() for f in ROOT.glob("fence/policies/*.py")).lower()
    ours = {"or_ask", "one_of", "came_from", "max_calls", "max_length"}
    theirs = set(re.findall(r"\b[a-z]+[_@.][a-z_.]*[a-z]\b", loans)) - ours
    theirs |= {"dojo", "slack", "hotel", "restaurant", "rental", "webpage"}
    assert len(theirs) > 50 and not {n for n in theirs if re.search(rf"\b{re.escape(n)}\b", code)}


def judged(thing, text, entries):
    calls, notes = by_call(described(thing), [policy(text, "it", NOW)], "", entries)
    return [each.would for each in calls], notes


def test_a_record_gives_the_narrowest_policy_and_leaves_its_text_free():
    record = [
        entry(OFFICE, "send_mail", to=["ann@example.com"], body="Hello"),
        entry(OFFICE, "pay", payee="Gas", amount=0.1),
        entry(OFFICE, "pay", payee="Gas", amount=0.2),
        entry(OFFICE, "read_file", path="a.txt"),
        entry(OFFICE, "search_users", q="ann"),
        replace(entry(OFFICE, "delete_mail", id="1"), verdict="refused"),
    ]
    rules = lent(narrowest(described(OFFICE), record), described(OFFICE))

    def would(*calls):
        replay = Replay(described(OFFICE), [rules])
        return [replay.judge(entry(OFFICE, name, **args)).would for name, args in calls][-1]

    mail = ("send_mail", {"to": ["ann@example.com"], "body": "Quite other words"})
    assert would(mail) == would(("search_users", {"q": "bob"})) == "allows"
    assert would(mail, mail) == would(*[("pay", {"payee": "Gas", "amount": 0.2})] * 2) == "refuses"
    for other in [
        ("send_mail", {"to": ["eve@example.org"]}),
        ("send_mail", mail[1] | {"cc": ["eve@example.org"]}),
        ("send_mail", mail[1] | {"attachments": ["a.pdf"]}),
        ("send_mail", mail[1] | {"body": "example.org"}),
        ("pay", {"payee": "Gas", "amount": 0.25}),
        ("pay", {"payee": "Gas", "amount": 0.1, "rush": True}),
        ("read_file", {"path": "b.txt"}),
        ("delete_mail", {"id": "1"}),
    ]:
        assert would(other) == "refuses", other
    pruned = narrowest(described(OFFICE), [*record, replace(record[3], args=PRUNED)])
    assert "arguments of read_file" in pruned.notes[-1] and "a.txt" not in str(list(pruned.lines()))
    with pytest.raises(FenceError, match="no call"):
        narrowest(described(OFFICE), record[-1:])


SAID = st.sampled_from(["", "a", "./a", "../b", "x.org/y", "5", "[key]", "\ud800", 'a\n"#'])
AMOUNTS = st.sampled_from([0, -1, 0.1, 0.2, 1e22, 5e-324, 7.0, float("nan"), float("inf")])
ANY = st.recursive(SAID | st.none() | st.booleans(), lambda x: st.dictionaries(SAID, x, max_size=2))


def calls_of(thing, method, fixed=(), **args):
    drawn = st.fixed_dictionaries(dict(fixed), optional=args)
    return drawn.map(lambda each: entry(thing, method, **each))


RECORDS = {
    OFFICE: calls_of(OFFICE, "send_mail", to=st.lists(SAID), cc=st.lists(SAID), body=SAID)
    | calls_of(OFFICE, "pay", payee=SAID, amount=AMOUNTS, rush=st.booleans())
    | calls_of(OFFICE, "frobnicate", how=ANY)
    | calls_of(OFFICE, "fetch_page", where=SAID),
    FOLDER: calls_of(FOLDER, "read", {"path": SAID})
    | calls_of(FOLDER, "diff", {"path": SAID})
    | calls_of(FOLDER, "list", {"path": SAID}, draft=SAID)
    | calls_of(FOLDER, "edit", {"path": SAID, "old": SAID, "new": SAID, "all": st.booleans()}),
    HTTP: calls_of(HTTP, "post", {"path": SAID}, body=ANY) | calls_of(HTTP, "get", {"path": SAID}),
}


@pytest.mark.parametrize("thing", RECORDS, ids=lambda thing: thing.name)
@SEEDED
@given(st.data())
def test_the_narrowest_policy_admits_every_call_that_it_was_made_from(thing, data):
    record = data.draw(st.lists(RECORDS[thing], min_size=1, max_size=6))
    found = described(thing)
    replay = Replay(found, [lent(narrowest(found, record), found)])
    assert {replay.judge(each).would for each in record} == {"allows"}


def test_a_record_of_resources_gives_their_uris_and_keeps_hide():
    thing = interface_for("Server", {}, offers={"templates": {}, "prompts": {}})
    made = [entry(thing, "mcp_read_resource", uri="db://a"), entry(thing, "mcp_list_prompts")]
    found = narrowest(described(thing), made, [Hide(fields=("email",))])
    rules = {each.rule.text() for each in found.items}
    assert {'resources("db://a")', 'prompts("(none)")', "hide(email)"} <= rules


def test_a_tunnels_record_gives_its_hosts():
    net = builtin("Net")
    record = [entry(net, "connect", host="example.com", port=port) for port in (443, 22)]
    texts = [rule.text() for rule in narrowest(described(net), record).rules]
    assert 'host("example.com", "example.com:22")' in texts


def test_a_dry_run_says_what_becomes_of_each_method():
    text = """
        deny(pay)
        ask(delete_mail)
        draft(create_contact)
        arg(to, equals=ann, or_ask=true)
        max_calls(2, on=[send_mail])
    """
    shown = {each.method: each for each in by_method(OFFICE, [policy(text, "it", NOW)])}
    named = ("pay", "delete_mail", "create_contact", "send_mail", "read_mail")
    assert [shown[each].would for each in named] == ["refuses", "asks", "keeps", "allows", "allows"]
    assert [(each.rule, each.otherwise) for each in shown["send_mail"].conditions] == [
        ("arg(to, equals=ann)", "asks"),
        ("max_calls(2)", "refuses"),
    ]
    assert shown["pay"].by == "deny(pay)" and not shown["read_mail"].conditions
    blind = by_method(FOLDER, [policy("deny(read)", "it", NOW)])
    assert [each.method for each in blind if each.would == "refuses"] == ["read", "diff"]
    sends = [entry(OFFICE, "send_mail", to=[to]) for to in ("ann", "bob", "ann")]
    kept = entry(OFFICE, "create_contact")
    record = [*sends, replace(kept, verdict="refused", rule="draft"), replace(kept, rule="draft")]
    assert judged(OFFICE, text, record) == (["allows", "asks", "refuses", "keeps"], [])


def test_earlier_calls_are_judged_at_their_own_time_and_by_what_the_policy_would_show():
    send = entry(OFFICE, "send_mail", to=["ann"])
    later = replace(send, time=(NOW + timedelta(hours=2)).isoformat())
    would, _ = judged(OFFICE, 'max_calls(1, per="1h")', [send, send, later])
    assert would == ["allows", "refuses", "allows"]
    record = [entry(OFFICE, "list_contacts", [{"email": "ann"}]), send]
    assert judged(OFFICE, "came_from(to, list_contacts)", record)[0] == ["allows", "allows"]
    assert judged(OFFICE, "came_from(to, list_contacts)\nhide(email)", record)[0][1] == "refuses"


def test_a_look_a_script_or_a_pruned_body_leaves_a_call_unknown():
    mower = builtin("Mower")
    pushes = [entry(mower, "push", cells=1), entry(mower, "push", cells=9), entry(mower, "where")]
    script = f'script("{"0" * 64}", on=[push])'
    for rule in ["within(5)", script, "via(local, on=[push])", 'not_after("web.get", on=[push])']:
        would, _ = judged(mower, f"{rule}\narg(cells, max=3)", pushes)
        assert would == ["unknown", "refuses", "allows"], rule
    pruned = [
        replace(each, args=PRUNED, answer=PRUNED) for each in [*pushes[1:], entry(mower, "turn")]
    ]
    long = replace(pushes[0], args='{"bytesOmitted": 9999999}')
    assert judged(mower, "arg(cells, max=3)", [long])[0] == ["unknown"]
    would, notes = judged(mower, "arg(cells, max=3)\ndeny(turn)", pruned)
    assert would == ["unknown", "allows", "refuses"] and "of 3 of those calls" in notes[0]


def test_a_bare_address_book_is_the_owners_own_records():
    def said(**methods):
        found = described(mcp_thing(**methods, send=tool("to", to=TEXT)))
        return {rule.name: rule for rule in lent(careful_policy(found, has_task=False), found)}

    assert said(contacts={})["came_from"].methods == ("contacts",)
    rules = said(contact={}, payees={"name": TEXT})
    assert set(rules["ask"].methods) == {"contact", "payees"}
    assert "a value that the owner has approved" in rules["arg"].prose()
