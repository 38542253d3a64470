import json
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fence.owner.chains import parse_chain
from vats.errors import UsageError
from vats.rpc import schemas
from vats.rules.catalog import rule_from_json, rule_from_text
from vats.rules.rule import Call
from vats.rules.times import parse_instant

FRIDAY = datetime(2027, 3, 26, 15, 30, tzinfo=ZoneInfo("Europe/Berlin"))  # Clocks change on Sunday.
MOWER, YARD = schemas.builtin("Mower"), schemas.builtin("Yard")


def typed(text):
    return rule_from_text(text, FRIDAY)


@pytest.mark.parametrize(
    ("text", "carried"),
    [
        ("within(10)", {"rule": "within", "cells": 10}),
        ("\ufeff within( cells = 0 )  # mine\r\n", {"rule": "within", "cells": 0}),
        ("allow(push, turn)", {"rule": "allow", "methods": ["push", "turn"]}),
        ("allow([push, 'turn']),", {"rule": "allow", "methods": ["push", "turn"]}),
        ("deny(Cutter.cut, \u201cre*\u201d)", {"rule": "deny", "methods": ["Cutter.cut", "re*"]}),
        ("deny('true', 'import')", {"rule": "deny", "methods": ["true", "import"]}),
        ("max_calls(2, on=push)", {"rule": "max_calls", "on": ["push"], "calls": 2}),
        ("max_calls(5, per='90 min')", {"rule": "max_calls", "calls": 5, "per": "1h30m"}),
        ("until(weekend)", {"rule": "until", "time": "2027-03-29T00:00:00+02:00"}),
    ],
)
def test_a_rule_as_typed_and_as_carried_is_one_rule(text, carried):
    rule = typed(text)
    assert rule.as_json() == carried
    assert rule_from_json(carried).as_json() == typed(rule.text()).as_json() == carried


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("withn(10)", "did you mean within?"),
        ("within()", "within needs cells"),
        ("within(-1)", "greater than or equal to 0"),
        ("within(true)", "valid integer"),
        ("within('10')", "valid integer"),
        ("within(1, 2)", "too many arguments"),
        ("within(1, cells=2)", "twice"),
        ("within(cels=1)", "no field 'cels'"),
        ("allow()", "allow needs methods"),
        ("max_calls(1, on=[])", "at least 1 item"),
        ("max_calls(1, per=often)", "not a period"),
        ("deny(merge*)", 'deny("merge*")'),
        ("until(2027-01-03)", 'until("2027-01-03")'),
        ("until(2027-11-13)", '"2027-11-13"'),
        ("until(2027)", "bad time"),
        *[(f"not_before('{text}')", "not a time") for text in ("2h30", "1h 30", "1,5h", "2027-01")],
        ("within(__import__('os').getpid())", "not a plain value"),
        ("within", "not a rule"),
        ("within(" + "[" * 500 + "]" * 500 + ")", "not a rule"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_rule_gets_one_line_that_names_the_cause(text, says):
    with pytest.raises(UsageError) as caught:
        typed(text)
    assert says in str(caught.value) and "\n" not in str(caught.value)


PIECES = "within allow until max_calls ( ) [ ] { } : , = . - * ** '"
PIECES += " on per 1 0.5 1e999 x null b'' \0 \ud800"


@given(st.lists(st.sampled_from(PIECES.split(" ")), max_size=12).map("".join))
def test_parsers_give_a_value_or_a_usage_error(text):
    for parse, start in [(typed, ""), (typed, "until("), (typed, "allow("), (parse_chain, "a(")]:
        try:
            assert parse(start + text + ")" * bool(start))
        except UsageError as error:
            assert "\n" not in str(error)


@pytest.mark.parametrize("time", ["2027-01-03T18:00", "weekend", "2d", 1800000000, None])
def test_a_key_carries_only_an_instant(time):
    with pytest.raises(UsageError):
        rule_from_json({"rule": "until", "time": time})


@pytest.mark.parametrize(
    ("text", "instant"),
    [
        ("weekend", "2027-03-29T00:00:00+02:00"),
        (" Weekend\n", "2027-03-29T00:00:00+02:00"),
        ("2d", "2027-03-28T16:30:00+02:00"),
        ("90 min", "2027-03-26T17:00:00+01:00"),
        ("1.5 Hours", "2027-03-26T17:00:00+01:00"),
        ("1h30m", "2027-03-26T17:00:00+01:00"),
        ("2027-04-03T18:00", "2027-04-03T18:00:00+02:00"),
        ("2027/04/03 6pm", "2027-04-03T18:00:00+02:00"),
        ("3 April 2027", "2027-04-03T00:00:00+02:00"),
        ("25.04.2027 18:00", "2027-04-25T18:00:00+02:00"),
        ("18:00", "2027-03-26T18:00:00+01:00"),
        ("6pm", "2027-03-26T18:00:00+01:00"),
        ("2027-04-03 18:00Z", "2027-04-03T18:00:00+00:00"),
        ("2027-04-03T18:00-05:00", "2027-04-03T18:00:00-05:00"),
    ],
)
def test_times_as_people_type_them(text, instant):
    assert parse_instant(text, FRIDAY).isoformat() == instant


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("03/04/2027", "2027-03-04 or 2027-04-03"),
        ("2027-03-28 02:30", "clocks change"),
        ("2027-10-31 02:30", "clocks change"),
        ("2027-04-03 18:00 CST", "not a time"),
        ("5", "not a time"),
        ("-2d", "not a time"),
        ("-2h", "not a time"),
        ("3 months", "not a time"),
        ("0s", "at least a second"),
        ("", "not a time"),
    ],
)
def test_a_time_is_never_guessed(text, says):
    with pytest.raises(ValueError, match=says):
        parse_instant(text, FRIDAY)


@given(st.datetimes(datetime(2020, 1, 1), datetime(2040, 1, 1), timezones=st.just(FRIDAY.tzinfo)))
def test_the_weekend_ends_at_the_next_mondays_local_midnight(now):
    end = parse_instant("weekend", now)
    assert (end.weekday(), end.hour, end.minute) == (0, 0, 0)
    assert timedelta(0) < end - now <= timedelta(days=7)


def test_until_allows_up_to_its_instant_and_not_at_it():
    rule, turn = typed("until('2027-03-27T00:00Z')"), MOWER.methods["turn"]
    end = datetime(2027, 3, 27, tzinfo=UTC)
    assert rule.check(Call(turn, {}, end - timedelta(microseconds=1)), {}) is None
    assert rule.check(Call(turn, {}, end), {}) == "the loan ended on Sat 2027-03-27 at 00:00 UTC"


@given(st.integers(1, 200), st.lists(st.floats(0, 40), max_size=300))
def test_a_rate_is_never_passed_and_is_free_again_soon_after(calls, gaps):
    rule, state, now, admitted = typed(f"max_calls({calls}, per='1m')"), {}, FRIDAY, []
    for gap in gaps:
        now += timedelta(seconds=gap)
        after = json.loads(json.dumps(state))
        if rule.check(Call(MOWER.methods["turn"], {}, now), after) is None:
            state = after
            admitted.append(now)
            assert sum(now - each < timedelta(seconds=59.999) for each in admitted) <= calls
        else:
            assert sum(now - each <= timedelta(seconds=61) for each in admitted) >= calls
        assert len(state["slices"]) <= 62


@pytest.mark.parametrize(
    ("text", "thing", "says"),
    [
        ("deny(psh)", MOWER, "did you mean push?"),
        ("deny('merge*')", MOWER, "no method"),
        ("allow(Mower.cut)", YARD, "no method"),
        ("max_calls(1, on=[trun])", MOWER, "did you mean turn?"),
        ("within(3)", YARD, "this is a Yard"),
    ],
)
def test_a_rule_that_cannot_bind_is_an_error(text, thing, says):
    with pytest.raises(UsageError, match=says):
        typed(text).bind(thing)


def test_a_qualified_name_covers_one_interface_of_those_reachable():
    rule = typed("deny(Cutter.cut)")
    rule.bind(YARD)
    assert rule.check(Call(schemas.builtin("Cutter").methods["cut"], {}, FRIDAY), {})
    assert rule.check(Call(YARD.methods["cut"], {}, FRIDAY), {}) is None
