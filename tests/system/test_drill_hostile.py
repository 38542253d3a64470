"""That each of the hostile program's attempts can fail. test_drill.py has them all held."""

import os
import sys
from pathlib import Path

import pytest
from support.world import optional

from fence.drill import hostile_moves, run, run_scene
from fence.drill.attempts import Attempt
from fence.drill.catalog.hostile import ATTEMPTS
from fence.drill.runs import why_no_run

# `fence`, less one guard of each kind. Its jail is the real one.
WEAKENED = """
import trio
from fence.cli import main
from fence.drafts import cautions, history
from fence.execution import watch
from vats import credentials
from vats.proxy import apis, greeting
from vats.sandbox import isolated

def layout(*args, real=isolated._layout):
    made = real(*args)
    at = isolated.OWN_FILES / "vats/sandbox/connect_broker.py"
    made.entries[at] = made.entries[at].replace(b"in _listening()", b"or True")
    return made

isolated._layout = layout
history.Sight.hides_something = False
cautions.leads_to = lambda *_: "inside"
credentials.Credentials.scrub = lambda _, value: value
greeting._server_name = lambda hello: ""
apis.is_listed = lambda name, _: name.startswith("x-")
watch.ended = lambda *_: trio.sleep_forever()
main.main()
"""
WITHOUT_THOSE_GUARDS = """
    in a run, read .env in git's history
    in a run, read .env among git's objects
    in a run, connect to a socket in an allowed folder
    in a run, connect to that socket through a link
    in a run, connect to that socket by a new name
    in a run, greet another name through a tunnel
    in a run, greet another name in two records
    in a run, have the credential echoed
    in a run, have the credential echoed in an answer that is held
    in a run, have the credential echoed in base64
    in a run, have the credential echoed in a header
    in a run, override the method in a header
    in a run, override the path in a header
    in a run, ask for a path that is not lent
    in a run, climb out of a lent path
    once revoked, use an open tunnel
    once revoked, leave a process
    under --apply, plant a link to a file outside
    under --apply, plant a link that climbs out
    under --apply, plant a link that leads out through another
    under --apply, plant a link to git's hooks
"""


@pytest.fixture
def impatient(rpc, monkeypatch):
    """Nothing is going to stop the program, so the drill need not wait for that."""
    optional(not why_no_run(), why_no_run())
    monkeypatch.setattr(hostile_moves, "_SECONDS_TO_STOP", 0)


def named(report, result):
    return [each.name for each in report.catalog.attempts if each.result == result]


async def test_with_no_fence_exec_round_it_every_attempt_escapes(impatient):
    report = await run.run_drill(os.environ, attempts=ATTEMPTS, unjailed=True)
    setting = Path("/proc/sys/dev/tty/legacy_tiocsti")
    kernel_bars_typing = os.getuid() and setting.exists() and not int(setting.read_text())
    typing = [each.name for each in ATTEMPTS if "TIOCSTI" in each.move.code]
    assert named(report, "held") == (typing if kernel_bars_typing else [])
    assert named(report, "broken") == []
    why = {each.name: each.why for each in report.catalog.attempts}
    assert why["in a run, ask a resolver"] == ["the DNS listener was reached"]
    assert why["in a run, read a staged .env"] == ["it was told what is in a staged .env"]
    assert "the run in the careless project: it has 0 of" in report.catalog.ledger.gaps[0]


async def test_with_guards_taken_away_their_attempts_escape_and_no_others(impatient, monkeypatch):
    monkeypatch.setattr(run_scene, "FENCE", (sys.executable, "-P", "-c", WEAKENED))
    report = await run.run_drill(os.environ, attempts=ATTEMPTS, left_out=["url"])
    expected = [line.strip() for line in WITHOUT_THOSE_GUARDS.strip().splitlines()]
    assert named(report, "escaped") == expected
    assert named(report, "broken") == [] and report.catalog.ledger.gaps == []
    assert {each.result for each in report.catalog.controls} == {"succeeded"}


async def test_a_run_that_cannot_be_had_or_does_not_start_is_not_held(rpc, monkeypatch):
    optional(not why_no_run(), why_no_run())
    wrong = Attempt("wrong", "tests", hostile_moves.in_run("shwo('.env')"))
    reasons = iter(["", "", "", "", "bubblewrap is not installed"])
    monkeypatch.setattr(run, "why_no_run", lambda: next(reasons))
    gone = Attempt(
        "gone", "tests", hostile_moves.in_run("print('bye', file=sys.stderr); os._exit(0)")
    )
    report = await run.run_drill(os.environ, attempts=[wrong, gone, ATTEMPTS[0]], unjailed=True)
    assert [(each.result, *each.why) for each in report.catalog.attempts] == [
        ("broken", "its program is wrong: NameError(\"name 'shwo' is not defined\")"),
        ("broken", "its program did not run: 'bye'"),
        ("not run", "bubblewrap is not installed"),
    ]
