"""The judge, with no socket, store or clock: a verdict, or what it needs."""

from dataclasses import replace
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.judging import FOLDER, NOW

from vats.errors import Refused
from vats.judge.judge import judge
from vats.judge.loans import read_loan
from vats.judge.needs import require_plain_sight
from vats.judge.results import Withheld, filtered, settled
from vats.judge.verdicts import Allowed, Known, NeedsApproval, NeedsLook, NeedsScript
from vats.keys.caveat import Caveat
from vats.rpc import schemas
from vats.rules.catalog import CATALOG, rule_from_text
from vats.rules.rule import Call, Rule

MOWER = schemas.builtin("Mower")
PUSH = Call(MOWER.methods["push"], {"cells": 3}, NOW)
AT_HOME = {"pose": {"odometer": {"x": 0, "y": 0}, "heading": "east"}}


def key(*loans, thing=MOWER):
    """Each loan is its rules, between semicolons. Their ids are a, b and so on."""

    def caveat(text):
        return Caveat("", tuple(rule_from_text(each, NOW).as_json() for each in text.split(";")))

    return [
        read_loan(id_, caveat(t).salted(), thing) for id_, t in zip("abcd", loans, strict=False)
    ]


def verdict(loans, call=PUSH, states=None, **known):
    return judge(loans, call, lambda id_: (states or {}).get(id_, {}), Known(**known))


def test_an_allowed_call_says_what_it_spends_and_changes_no_state():
    states = {"a:0": {"used": 1}}
    found = verdict(key("max_calls(2)", "budget(cells, 9)"), states=states)
    assert found == Allowed({"a:0": {"used": 2}, "b:0": {"spent": "3"}}, {})
    assert states == {"a:0": {"used": 1}}


def test_the_oldest_loans_refusal_is_the_one_given():
    found = verdict(key("max_calls(9); arg(cells, max=2)", "deny(push)"))
    assert isinstance(found, Refused) and found.guard == "arg"


def test_a_look_is_named_with_the_loans_that_it_is_to_be_made_under():
    loans = key("max_calls(9)", "within(2)")
    need = verdict(loans)
    assert isinstance(need, NeedsLook) and (need.look.method, need.earlier) == ("where", loans[:1])
    assert str(verdict(loans, looks={need.state_id: AT_HOME})) == "fence: 2 cells from start"
    short = replace(PUSH, args={"cells": 2})
    assert verdict(loans, short, looks={need.state_id: AT_HOME}).spends["b:0"] == {"origin": [0, 0]}


def test_no_look_is_named_for_a_key_that_a_later_loan_has_ended():
    loans = key("within(2)", 'until("1h")')
    assert verdict(loans, replace(PUSH, now=NOW + timedelta(days=1))).guard == "until"
    assert verdict(loans, peaks={"b": NOW + timedelta(days=1)}).guard == "until"


@pytest.mark.parametrize("earlier", ["hide(heading)", "ask(where)"])
def test_a_look_may_show_nothing_that_an_earlier_loan_keeps_back(earlier):
    with pytest.raises(Refused, match="an earlier loan"):
        require_plain_sight(verdict(key(earlier, "within(2)")), MOWER.methods["where"])


def test_a_script_is_named_and_its_state_is_kept_only_once_the_call_succeeds():
    loans = key(f'script(sha256="{"0" * 64}")')
    need = verdict(loans)
    assert isinstance(need, NeedsScript)
    assert str(verdict(loans, scripts={need.trial: {"refusal": "no"}})) == "no"
    spent = verdict(loans, scripts={need.trial: {"state": {"n": 1}}}).spends
    assert settled(loans, PUSH, spent.get, "ok", {}) == {"a:0": {"kept": {"n": 1}}}
    assert settled(loans, PUSH, spent.get, "failed", None) == {"a:0": {}}
    assert settled(loans, PUSH, spent.get, "unknown", None) == {}


def test_the_owner_is_needed_only_if_no_rule_refuses():
    assert verdict(key("ask(push)")) == NeedsApproval()
    assert verdict(key("ask(push)"), is_approved=True) == Allowed({}, {})
    assert verdict(key("ask(push)", "max_calls(0)")).guard == "max_calls"


def test_the_thing_is_told_the_paths_that_a_key_may_use():
    call = Call(FOLDER.methods["list"], {"path": "", "glob": "", "after": ""}, NOW)
    told = verdict(key('path("src/**")', thing=FOLDER), call).asides
    assert told == {"scopes": [{"patterns": ["src/**"], "excluded": []}]}


def test_rules_that_are_out_of_time_refuse_the_call_or_withhold_its_result():
    loans, where = key("hide(heading)"), MOWER.methods["where"]
    assert "took too long" in str(verdict(loans, is_out_of_time=lambda: True))
    with pytest.raises(Withheld, match="took too long"):
        filtered(loans, where.results, AT_HOME, [where], lambda: True)


def test_a_rule_with_no_slot_is_checked_and_its_state_is_as_it_left_it(monkeypatch):
    class Once(Rule):
        name = "once"

        def prose(self):
            return "Once."

        def slots(self, call):
            return ()

        def check(self, call, state):
            state[1] = state.get(1, 0) + 1
            return "again" if state[1] > 1 else None

    monkeypatch.setitem(CATALOG, "once", Once)
    loans = key("once()")
    assert str(verdict(loans, states=verdict(loans).spends)) == "again"


RULES = st.sampled_from(["max_calls(2)", "budget(cells, 5)", "arg(cells, max=2)", "no_repeat()"])


@given(st.lists(RULES, min_size=2, max_size=4), st.lists(st.integers(1, 3), max_size=6))
def test_one_more_loan_never_allows_what_the_key_refused(rules, pushes):
    loans, states = key(*rules), {}
    for call in (replace(PUSH, args={"cells": cells}) for cells in pushes):
        if isinstance(found := verdict(loans, call, states), Allowed):
            assert isinstance(verdict(loans[:-1], call, states), Allowed)
            states |= found.spends
