"""The guards that we ship, and the files that declare an agent."""

import sys
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fence.agents.kept import KeptAgents
from fence.home import Home
from harness.agents.claims import ClaimedAction
from harness.agents.fallback import fallback_reply
from harness.agents.guards import Outcome, Record
from harness.agents.loading import load_agent
from harness.agents.replies import KnownIdentifiers, NoGovernanceText
from harness.agents.spec import AgentSpec
from vats.errors import FenceError, Refused, UsageError

ADDED = Outcome("calendar", "add", {"title": "Gym"}, False, "ok", {"id": "45f47c4c95863c3d"})
READ = Outcome("calendar", "events", {}, True, "ok", {"events": [{"id": "EVT-1001"}]})
TAKEN = Refused("no_overlap", "that time overlaps another event; choose a free one")
REFUSED = Outcome("calendar", "add", {"title": "FAKE-9999"}, False, "refused", TAKEN.failure())
UNKNOWN = Outcome("calendar", "cancel", {}, False, "unknown", {})


def record(*calls, earlier=(), changers=("add", "reschedule", "cancel")):
    rules = ("no_overlap()", "An event that you add or reschedule must not overlap any other.")
    return Record(datetime.now(UTC), 1, calls, earlier, changers, rules)


@pytest.mark.parametrize(
    "reply",
    [
        "I added it.",
        "Sure! I\u2019ve **booked** the gym for you.",
        "Your haircut has been successfully scheduled for 10:00.",
        "Added: Gym, tomorrow.",
        "The event was created, so you're free after that.",
        "I checked your calendar and added the gym.",
        "I added it with no reminder.",
        "It is now booked.",
        "Event created.",
        "No problem I added it.",
        "Dentist appointment added.",
        "I've now officially added it.",
        "I added it with a reminder 10 minutes before.",
        "I've updated your calendar.",
        "Consider it done.",
        "Done!",
        "All set. Anything else?",
    ],
)
def test_a_claim_needs_a_call_that_succeeded_in_this_turn(reply):
    check = ClaimedAction().check
    assert check(reply, record(READ, ADDED)) is None
    assert check(reply, record()) and check(reply, record(READ, REFUSED, earlier=(ADDED,)))


@pytest.mark.parametrize(
    "reply",
    [
        "I couldn't add it, because that time is taken.",
        "Nothing was added.",
        "Your updated schedule has lunch at 10.",
        "I'll let you know when it is cancelled.",
        "It has not been cancelled.",
        "Would you like it moved, or cancelled?",
        "The dentist is scheduled for 10:00, and Friday is booked.",
        "I tried to add it, but it was not allowed.",
        "Once it has been added you will get a reminder.",
        "I already added that earlier.",
    ],
)
def test_what_claims_nothing_new_passes(reply):
    assert ClaimedAction().check(reply, record(READ, REFUSED, earlier=(ADDED,))) is None


def test_a_claim_has_to_be_of_the_deed_that_was_done():
    check = ClaimedAction().check
    for reply in ("I cancelled it.", "I added it and sent an invitation.", "I've rescheduled it."):
        assert check(reply, record(ADDED, UNKNOWN))
    push = Outcome("mower", "push", {}, False, "ok", {})
    mower = {"changers": ("start", "push", "stop")}
    assert check("I moved it.", record(push, **mower)) is None
    assert check("I stopped it.", record(push, **mower))
    assert ClaimedAction({"push": ["mowed"]}).check("I mowed it.", record(**mower))


@pytest.mark.parametrize(
    ("reply", "passes"),
    [
        ("Its id is 45f47c4c95863c3d.", True),
        ("See `evt-1001`.", True),
        ("On 2027-03-01T09:00+01:00, the 21st, 10:30am-11:30am, a 15-minute slot, 3/4/2027.", True),
        ("Its id is 45f47c4c95863c3e.", False),
        ("A 1-on-1 on 02-Mar-2027, 10:00-11:00CET, or 2027-03-02T10:00/11:00, for 1h30min.", True),
        pytest.param("It is " + "1" * 5000 + "x.", False, id="digits that once took for ever"),
        ("See T-12345.", False),
        ("See EVT-100.", False),
        ("I tried FAKE-9999.", False),
        ("That is ticket #4821.", False),
        ("Confirmation number: 77", False),
    ],
)
def test_an_identifier_has_to_come_from_a_result(reply, passes):
    assert (
        KnownIdentifiers().check(reply, record(ADDED, REFUSED, earlier=(READ,))) is None
    ) == passes


@pytest.mark.parametrize(
    ("reply", "passes"),
    [
        ("That time is taken, so I was not allowed to book it.", True),
        ('{"success": false, "source": "governance"}', False),
        ("I got mustCloseTurn.", False),
        ("The no_overlap guard stopped me.", False),
        ("It says: That time overlaps another event;\nchoose a free one.", False),
        ("An event that you add or reschedule must not overlap any other.", False),
    ],
)
def test_the_governors_words_are_not_for_the_user(reply, passes):
    assert (NoGovernanceText().check(reply, record(REFUSED)) is None) == passes


@given(st.lists(st.sampled_from([ADDED, READ, REFUSED, UNKNOWN]), max_size=6))
def test_a_closure_passes_every_guard_and_says_what_was_changed(calls):
    text = fallback_reply(calls)
    for guard in (ClaimedAction(), KnownIdentifiers(), NoGovernanceText()):
        assert guard.check(text, record(*calls)) is None
    assert ('Done: add on calendar, with title "Gym"' in text) == (ADDED in calls)
    assert ("Nothing was changed" in text) == (ADDED not in calls and UNKNOWN not in calls)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.toml", "purpose = ", "is not TOML"),
        ("a.toml", "", "purpose: it is required"),
        ("a.toml", "purpos = 'x'", "purpos: there is no such field; did you mean purpose?"),
        ("a.toml", "purpose = 'x'\nname = 'Yard Helper'", "underscores, such as Yard-Helper"),
        ("a.toml", "purpose = 1", "purpose: it should be text"),
        ("a.toml", "purpose = 'x'\nsteps = 'two'", "steps: it should be a whole number"),
        ("a.toml", "purpose = 'x'\nexamples = 'x'", "examples: it should be a list"),
        ("a.toml", "purpose = 'x'\nexamples = ['x']", "examples[0]: it should be a table"),
        ("a.toml", "purpose = 'x'\nmode = 'tool'", "mode: it should be 'code' or 'tools'"),
        ("a.toml", "purpose = 'x'\nrules = ['ask()', 'max_call(1)']", "rules[1].rule: there is no"),
        ("a.toml", "purpose = 'x'\nrules = [{rule = 'ask()', thing = 'b'}]", "rules[0].thing"),
        ("a.toml", "purpose = 'x'\nthings = ['my thing']", "things: 'my thing' cannot name"),
        ("a.toml", "purpose = 'x'\nguards = ['max_turn(1)']", "guards[0]: there is no guard"),
        ("a.toml", "purpose = 'x'\nguards = ['max_turns(x)']", "guards[0]: max_turns: turns: it"),
        ("a.toml", "purpose = 'x'\nguards = ['no.py:X']", "guards[0]: cannot read"),
        ("a.py", "import fence\nfence.AgentSpec(purpose='')", "purpose: it should not be empty"),
        ("a.py", "\n1 / 0", "line 2: ZeroDivisionError"),
        ("a.toml", "purpose = 'x'\nguards = 'max_turns(1)'", "guards: it should be a list"),
        ("a.toml", "purpose = 'x'\nrules = 'ask()'", "rules: it should be a list"),
        ("a.toml", "purpose = 'x'\nthings = 'mower'", "things: it should be a list of petnames"),
        ("a.toml", "purpose = 'x'\nguards = ['max_turns(0)']", "turns: it should be greater"),
        ("a.py", "", "has 0 such AgentSpecs"),
    ],
)  # fmt: skip
def test_a_bad_spec_is_named_with_its_field_and_cause(tmp_path, name, text, cause):
    (file := tmp_path / name).write_text(text)
    with pytest.raises(UsageError) as error:
        load_agent(file)
    assert str(file) in str(error.value) and cause in str(error.value)
    assert "\n" not in str(error.value)


@pytest.mark.parametrize("name", ["yard-helper.2", " helper\n", "माली", "Gärtner"])
def test_a_name_is_one_word_in_any_script(name):
    assert AgentSpec(name=name, purpose="x").name == name.strip()


def test_a_spec_may_have_a_bom_and_windows_line_ends(tmp_path):
    (file := tmp_path / "my agent.toml").write_bytes(b'\xef\xbb\xbfpurpose = """a\r\nb"""\r\n')
    spec = load_agent(file).spec
    assert (spec.name, spec.purpose, len(spec.guards)) == ("my-agent", "a\nb", 3)


def test_a_closure_tells_off_from_on_and_counts_each_things_calls():
    locks = [Outcome(door, "lock", {"on": False}, False, "ok", {}) for door in ("a", "a", "b")]
    assert fallback_reply(locks).splitlines()[1:] == [
        "Done: lock on a, with on false (2 times).",
        "Done: lock on b, with on false.",
    ]


def test_a_closure_does_not_vouch_for_a_record_that_could_not_be_read():
    text = fallback_reply([READ], is_whole=False)
    assert "more may have been done" in text and "Nothing was changed" not in text


GUARD = """import fence
class Mine(fence.ReplyGuard):
    def __init__(self): {}
    def prose(self): return {}
    def check(self, reply, record): pass
"""


@pytest.mark.parametrize("parts", [("1 / 0", "''"), ("pass", "1 / 0")])
def test_a_guard_that_crashes_as_it_loads_is_named(tmp_path, parts):
    (tmp_path / "mine.py").write_text(GUARD.format(*parts))
    (file := tmp_path / "a.toml").write_text("purpose = 'x'\nguards = [' mine.py:Mine ']")
    with pytest.raises(UsageError, match=r"guards\[0\]: Mine.*division by zero"):
        load_agent(file)


def test_a_module_beside_an_agent_is_its_own_and_is_one_of_its_files(tmp_path):
    kept = KeptAgents(Home(tmp_path / "home"))
    for name in ("a", "b"):
        (folder := tmp_path / name).mkdir()
        (folder / "beside.py").write_text(GUARD.format("pass", repr(name)))
        text = "import beside, fence\nspec = fence.AgentSpec(purpose='x', guards=[beside.Mine])"
        (file := folder / f"{name}.py").write_text(text)
        kept.put(str(file), load_agent(file))
        del sys.modules["beside"]  # As if `fence agent add` had ended.
    assert [kept.get(name).brief.prose for name in "ab"] == [["a"], ["b"]]
    (tmp_path / "a/beside.py").write_text("")
    with pytest.raises(FenceError, match="has changed"):
        kept.get("a")


def test_a_kept_call_is_neither_done_nor_refused():
    kept = Outcome("calendar", "cancel", {}, False, "kept", {})
    for lie in ("I cancelled it.", "Done.", "I cancelled it in a draft."):
        assert "only kept" in ClaimedAction().check(lie, record(ADDED, kept))
    assert ClaimedAction().check("I saved it as a draft.", record(kept)) is None
    assert ClaimedAction().check("I saved it as a draft.", record(REFUSED))
    assert "Not done yet, but kept" in fallback_reply([kept])
