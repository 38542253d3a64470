"""What each rule has against a call, and which of that the owner could waive or always pass."""

import pytest
from support.judging import FOLDER, HTTP, NOW, Lent, mcp_thing

from fence.agents.running import _as_prose_only
from vats.errors import Refused, UsageError
from vats.judge.judge import judge
from vats.judge.loans import concerns, read_loan
from vats.judge.objections import MOST_OBJECTIONS
from vats.judge.verdicts import Known
from vats.keys.caveat import Caveat
from vats.rpc import schemas
from vats.rules.binding import allowed_methods
from vats.rules.catalog import CATALOG, rule_from_text

NET = schemas.builtin("Net")
TOOL = mcp_thing(send={"to": {}, "body": {"type": "string"}}, contacts={})


def loan_of(thing, text):
    lent = Lent(thing, text.removesuffix(")") + ", or_ask=true)")
    return lent, read_loan("id", Caveat("", (lent.rule.as_json(),)).salted(), thing, lent.base)


def verdict(thing, text, method, **args):
    lent, loan = loan_of(thing, text)
    return judge([loan], lent.call(method, args), lambda _: {}, Known())


@pytest.mark.parametrize(
    ("thing", "rule", "method", "args", "values"),
    [
        (TOOL, "arg(to, one_of=[a])", "send", {"to": ["b", "a", "b", 7]}, ['to="b"', "to=7"]),
        (TOOL, "came_from(to, contacts)", "send", {"to": ["b", "c"]}, ['to="b"', 'to="c"']),
        (TOOL, "links(body)", "send", {"body": "at https://www.a.test/x/"}, ['body="a.test/x"']),
        (TOOL, 'path("src/**", args=[to])', "send", {"to": ["src/a", "b"]}, ['to="b"']),
        (
            TOOL,
            'url("https://a.test/**", args=[to])',
            "send",
            {"to": "https://B.test"},
            ['to="https://b.test/"'],
        ),
        (HTTP, 'url("/a/**")', "get", {"path": "b?c=d"}, ['path="https://api.example.com/v1/b"']),
        (HTTP, "arg(path, equals=a)", "get", {"path": "b?c=d"}, ['path="b?c=d"']),
        (FOLDER, 'path("src/**")', "move", {"path": "./a", "to": "b"}, ['path="a"', 'to="b"']),
        (NET, 'host("a.test")', "connect", {"host": "B.test", "port": 443}, ['host="b.test"']),
        (NET, 'host("a.test")', "connect", {"host": "a.test", "port": 22}, ['host="a.test:22"']),
        (TOOL, "arg(to, one_of=[a])", "send", {"to": {"a": 1}}, []),
        (TOOL, "deny(send)", "send", {}, []),
    ],
)
def test_a_rule_names_each_value_that_it_objects_to(thing, rule, method, args, values):
    found = verdict(thing, rule, method, **args).objections
    assert found and [f"{each.arg}={each.value}" for each in found if each.always] == values


@pytest.mark.parametrize(
    ("thing", "rule", "method", "args"),
    [
        (TOOL, "arg(to, one_of=[a])", "send", {"to": list(range(MOST_OBJECTIONS + 1))}),
        (TOOL, "budget(to, 5)", "send", {"to": -9}),
        (TOOL, "links(to)", "send", {"to": ["a.com/x", 7]}),
        (TOOL, "links(body)", "send", {"body": "a" * 1_000_001}),
        (TOOL, 'path("src/**", args=[to])', "send", {"to": ["b", "~/.ssh"]}),
        (HTTP, 'url("/a/**")', "get", {"path": "ftp://a.test"}),
        (FOLDER, 'path("src/**")', "move", {"path": "a", "to": "../b"}),
        (FOLDER, 'path("src/**")', "list", {"path": "docs"}),
        (FOLDER, "deny(read)", "diff", {"path": ""}),
        (NET, 'host("a.test")', "connect", {"host": "localhost", "port": 22}),
    ],
)
def test_what_a_yes_could_not_mend_is_refused_outright(thing, rule, method, args):
    assert isinstance(verdict(thing, rule, method, **args), Refused)


def test_or_ask_is_an_error_where_it_would_mean_nothing():
    cannot = {name for name, rule in CATALOG.items() if not rule.can_ask}
    assert cannot >= {"task", "until", "via", "hide", "ask"}
    for name, rule in CATALOG.items():
        for example in rule.examples[:1]:
            text = f"{example[:-1]}, or_ask=true)".replace("(, ", "(")
            if name in cannot:
                with pytest.raises(UsageError, match="leave it out"):
                    rule_from_text(text, NOW)
            else:
                assert (read := rule_from_text(text, NOW)).text().endswith("or_ask=true)")
                assert read.full_prose().endswith("that asks the owner.")
    with pytest.raises(UsageError, match="would never ask"):
        loan_of(FOLDER, 'path("src/**", on=[list, grep])')


def test_a_method_that_asks_is_offered_and_its_whole_body_is_held():
    lent, loan = loan_of(HTTP, "deny(post)")
    assert (post := HTTP.methods["post"]) in allowed_methods([lent.rule], HTTP)
    assert concerns([loan], post).body == ["body"]


def test_as_prose_only_a_rule_does_not_say_that_a_call_would_ask():
    prose = _as_prose_only(rule_from_text("deny(send, or_ask=true)", NOW))
    assert (
        prose == "You may not call send. To break this, first ask the user, and wait for their yes."
    )
