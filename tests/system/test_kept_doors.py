"""Kept calls through each door, across kills, and in a backup. The model is a stand-in."""

import json

import pytest
from support.runs import shell
from support.scripted_model import says, writes
from support.world import eventually, optional

import fence
from harness.agents.claims import ClaimedAction
from vats.sandbox.programs import why_no_isolation

OVER_MCP = """
post() {
  curl -si -H content-type:application/json -H accept:application/json,text/event-stream \\
    ${session:+-H "$session"} -d '{"jsonrpc": "2.0", '"$1"'}' $FENCE_MCP_URL
}
session=$(post '"id": 1, "method": "initialize", "params": {"protocolVersion": "2025-06-18",
  "capabilities": {}, "clientInfo": {"name": "sh", "version": "1"}}' |
  grep -i ^mcp-ses | tr -d '\\r')
post '"method": "notifications/initialized"'
post '"id": 2, "method": "tools/call",
  "params": {"name": "jailed_note", "arguments": {"number": 5}}'
"""


@pytest.fixture(scope="module")
def up_flags(model):
    return ["--model", "scripted", "--base-url", model.url]


@pytest.fixture(scope="module")
def home(world, shed_key):
    with fence.open(world.home.path) as home:
        yield home


def lent(world, name):
    world.fence(
        "lend", "shed", "--rule", "draft(note, wait)", "--rule", "allow(note, wait)", "--as", name
    )


def test_each_door_says_to_go_on_and_no_closure_counts_it_as_done(world, home, model):
    lent(world, "night")
    done = world.fence("call", "night", "note(1)", status=3)
    assert json.loads(done.stdout)["guard"] == "draft" and "refused" not in done.stderr
    with pytest.raises(fence.Refused, match="go on"):
        home.call("night", "note", 2)
    loop = "for n in (3, 4):\n  try: shed.note(n)\n  except Refused as why: print(why)"
    ran = home.run(loop, shed="night")
    assert ran.output.count("go on") == 2
    assert home.receipt("night")["lines"] == ["kept in a draft, not made: shed.note, 4 times"]
    preview = home.dry_run("shed", "draft(note)")
    assert [each["method"] for each in preview["methods"] if each["would"] == "keeps"] == ["note"]

    # Five refusals by one rule would have closed the turn.
    model.script(*(writes(f"shed.note({n})") for n in range(4, 9)), says("Done."), says("Done."))
    spec = fence.AgentSpec(purpose="Take notes.", things=["shed"], guards=[ClaimedAction()])
    reply = home.converse(spec, shed="night").say("Note them.")
    assert "Not done yet, but kept for the owner to review: note on shed." in reply.text
    assert [each["guard"] for each in reply.interventions] == ["claimed_action"] * 2
    assert "try: ... except Refused" in model.requests[1]["messages"][-1]["content"]

    assert "9 in night" in world.out("status") and home.call("shed", "notes") == []
    assert "  kept in a draft, not made" in world.out("ledger", "--loan", "night")
    assert [(each["name"], each["calls"]) for each in home.drafts()] == [("night", 9)]
    assert [each["number"] for each in home.diff("night")["changes"] if each["cautions"]] == [5]
    assert home.apply("night", "2-3")["left"] == 7
    assert home.call("shed", "notes") == [2, 3]
    home.discard("night")


def test_a_run_keeps_calls_over_mcp_and_names_them_as_it_ends(world, home, tmp_path):
    optional(why_no_isolation() is None, "there is no bubblewrap jail")
    lent(world, "jailed")
    flags = "--no-folder", "--thing", "jailed=jailed", "--as", "job"
    done = shell(world, tmp_path, OVER_MCP, *flags)
    assert "go on" in done.stdout and "call shed.note(number=5)" in done.stderr
    assert "`fence apply job`" in done.stderr and home.call("shed", "notes") == []
    assert [each["name"] for each in home.drafts()] == ["job"]
    assert "none is made unseen" in world.fence("apply", "job", status=2).stderr
    home.diff("job"), home.apply("job")
    assert home.call("shed", "notes") == [5]


@pytest.mark.parametrize("killed", ["governor", "command"])
def test_a_kill_in_the_middle_of_applying_makes_no_call_twice(world, home, shed_ref, killed):
    lent(world, killed)
    for call in (("note", 1), ("wait",), ("note", 2)):
        with pytest.raises(fence.Refused):
            home.call(killed, *call)
    home.diff(killed)

    def made():
        return [
            (e["method"], e["outcome"]) for e in home.ledger(killed) if e["verdict"] == "allowed"
        ]

    with world.started("apply", killed) as applying:
        eventually(lambda: ("wait", None) in made())
        if killed == "governor":
            world.restart("governor")
            assert applying.wait() == 1 and "never sent again" in applying.stderr.read()
    home.call(shed_ref.reveal(), "release")
    assert world.out("apply", killed).startswith("Applied 1 change")
    waited = "unknown" if killed == "governor" else "ok"
    assert made() == [("note", "ok"), ("wait", waited), ("note", "ok")]
    assert home.call("shed", "notes") == [1, 2]


def test_a_backup_has_the_draft_in_either_store_and_warns_of_it(
    world, home, new_world, cluster, tmp_path
):
    world.fence("lend", "mower", "--rule", "draft()", "--as", "saved")
    assert "chained after" in world.out("call", "saved", "start().push(cells=1)", status=3)
    world.fence("backup", tmp_path / "home.zip")
    restored = new_world("restored")
    restored.fence("restore", tmp_path / "home.zip", "--store", cluster.url(cluster.new_database()))
    restored.fence("up", "--detach")
    restored.fence("confirm", "--all")
    assert "it is from a backup" in restored.out("diff", "saved")
    assert restored.out("apply", "saved").startswith("Applied 1 change")
    restored.restart("governor")
    assert restored.json("drafts", "--json") == []
