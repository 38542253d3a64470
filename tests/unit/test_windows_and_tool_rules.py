"""`budget(per=)`, `hours`, and `path` and `url` on a tool's own arguments."""

from dataclasses import replace
from datetime import datetime, timedelta
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.judging import FOLDER, HTTP, NOW, Lent, mcp_thing

from fence.home.clock import local_now
from vats.errors import UsageError
from vats.rules.catalog import rule_from_json, rule_from_text
from vats.rules.rule import Moment

TEXT = {"type": "string"}
SERVER = mcp_thing(
    pay={"amount": {"type": "number"}},
    add={"repo": TEXT, "files": {"type": "array", "items": TEXT}},
    log={"repo": TEXT},
    visit={"link": TEXT},
    wait={},
)


def passes_at(lent, state, now, method, **args):
    after = dict(state)
    if passed := lent.rule.check(replace(lent.call(method, args), now=now), after) is None:
        state.update(after)
    return passed


def test_a_budget_for_a_period_comes_back_as_the_period_slides():
    lent, state = Lent(SERVER, 'budget(amount, 0.3, per="1 day")'), {}
    paid = [
        passes_at(lent, state, NOW + timedelta(hours=hours), "pay", amount=amount)
        for hours, amount in [(0, 0.1), (12, 0.2), (23, 0.1), (24, 0.1), (25, 0.1), (36, 0.2)]
    ]
    assert paid == [True, True, False, True, False, True]
    assert lent.rule.left(state, Moment(NOW + timedelta(hours=49))) == "0.1 of 0.3 left"
    assert "In any 1d" in lent.rule.prose()


@given(st.lists(st.tuples(st.integers(0, 2000), st.integers(0, 60)), max_size=150))
def test_no_period_ever_has_more_than_the_budget(steps):
    lent, state, now, paid = Lent(SERVER, 'budget(amount, 100, per="1h")'), {}, NOW, []

    def within(seconds):
        return sum(Decimal(each) for at, each in paid if now - at < timedelta(seconds=seconds))

    for seconds, amount in steps:
        now += timedelta(seconds=seconds)
        if passes_at(lent, state, now, "pay", amount=amount):
            paid.append((now, amount))
        else:
            assert within(3660) + amount > 100
        assert within(3600) <= 100 and len(state.get("slices", ())) <= 62


@pytest.mark.parametrize(
    ("rule", "inside", "outside"),
    [
        ('"9am", "5 p.m.", days=[Monday, tue]', "01T09:00 02T16:59", "01T08:59 01T17:00 03T12:00"),
        ('"22:00", 6, days=weekend', "06T22:00 08T05:59", "06T05:00 08T06:00 08T22:00"),
        ('"12am", "24:00", days=[mon]', "01T00:00 01T23:59", "02T00:00"),
        # Its clocks go forward on the 28th.
        ('"9.00", "10", zone="Europe/Berlin"', "27T08:30 28T07:30", "27T07:30 28T08:30"),
    ],
)
def test_hours(rule, inside, outside):
    lent = Lent(SERVER, f"hours({rule})")
    assert rule_from_json(lent.rule.as_json()) == lent.rule == rule_from_text(lent.rule.text(), NOW)
    for time in (*inside.split(), *outside.split()):
        now = datetime.fromisoformat(f"2027-03-{time}Z")
        assert passes_at(lent, {}, now, "wait") == (time in inside), time


def test_a_key_states_the_zone_of_its_hours(monkeypatch):
    monkeypatch.setattr("tzlocal.get_localzone_name", lambda: "Asia/Tokyo")
    assert rule_from_text("hours(9, 17)", local_now()).as_json()["zone"] == "Asia/Tokyo"
    with pytest.raises(UsageError, match="give a zone"):
        rule_from_json({"rule": "hours", "start": "09:00", "end": "17:00"})


@pytest.mark.parametrize(
    ("rule", "good", "bad"),
    [
        ('"src/**"', ["src/a.py", "./src//[id].ts"], ["/src/a", "src/../a", "a", ".", "", 5]),
        ('"/home/me/shop"', ["/home/me/shop", "/home/me/shop/a"], ["home/me/shop", "/home/me"]),
        ('"*.py"', ["a/b.py"], ["/etc/a.py", "~/a.py", "$HOME/a.py", "file:///a.py", "-fa.py"]),
        ('except_=["keys/a", ".env"]', ["/x/y", "."], ["/x/keys/a", ".ENV", ".en?", '".env"']),
        ('except_=["/x/keys"]', ["/x/y", "/y/x/keys"], ["//x/./keys/a", "keys/a", "/x/keys "]),
    ],
)
def test_path_binds_a_tools_arguments(rule, good, bad):
    lent = Lent(SERVER, f"path({rule}, args=[repo, files])")
    assert all(lent.passes("log", repo=each) for each in good) and lent.passes("wait")
    assert lent.passes("add", repo=good[0], files=good)
    for each in bad:
        assert not lent.passes("add", repo=each, files=good), each
        assert not lent.passes("add", repo=good[0], files=[*good, each]), each


def test_url_binds_a_tools_arguments():
    lent = Lent(SERVER, 'url("https://example.com/docs/**", args=link)')
    assert lent.passes("visit", link="https://EXAMPLE.com/docs/a?b#c") and lent.passes("wait")
    for each in (
        *("https://example.com@evil.test/docs/", "https://example.com\\@evil.test/docs/", ""),
        *("https://example.com/docs/../a", "example.com/docs/a", "javascript:alert(1)", None),
    ):
        assert not lent.passes("visit", link=each), each
    optional = Lent(SERVER, 'url("https://example.com/**", args=[link], optional=true)')
    assert optional.passes("visit") and not optional.passes("visit", link="file:///etc/passwd")
    hook = Lent(HTTP, 'url("https://me.example/**", args=["body.hook"], on=[post])')
    assert hook.passes("post", path="/a", body={"hook": "https://me.example/a"})
    assert not hook.passes("post", path="/a", body={"hook": "/a"})
    assert hook.rule.reads_of_body(HTTP.methods["post"]) == ("body.hook",)


@pytest.mark.parametrize(
    ("thing", "rule", "error"),
    [
        (SERVER, 'path("src/**")', "name its arguments"),
        (SERVER, 'url("https://example.com/**")', "name its arguments"),
        (SERVER, 'path("src/**", args=[file])', "did you mean files"),
        (SERVER, 'path("src/**", args=[amount])', "is not text"),
        (SERVER, 'path("src/**", args=[files], on=[add, log])', r"log\(\) has no argument"),
        (SERVER, 'url("/docs/**", args=[link])', "needs a host"),
        (FOLDER, 'path("src/**", args=[path])', "leave args out"),
        (HTTP, 'url("https://example.com/**", args=[path])', "leave args out"),
        (FOLDER, 'path("src/**", optional=true)', "goes with args"),
        (SERVER, "budget(amount, 5, per=daily)", "not a period"),
        (SERVER, 'hours("13pm", "17:00")', "not a time of day"),
        (SERVER, "hours(9.3, 17)", "not a time of day"),
        (SERVER, "hours(9, 9)", "no time at all"),
        (SERVER, "hours(9, 17, days=[someday])", "bad days"),
        (SERVER, 'hours(9, 17, zone="../../etc/passwd")', "give a zone"),
    ],
)
def test_a_rule_that_would_not_hold_is_an_error(thing, rule, error):
    with pytest.raises(UsageError, match=error):
        Lent(thing, rule)
