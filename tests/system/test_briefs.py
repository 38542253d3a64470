"""Briefs and registered loans, through each of the owner's doors."""

import pytest
from support.guides import follow
from support.runs import shell
from support.scripted_model import says, writes
from support.world import optional

import fence
from vats.sandbox.programs import why_no_isolation

BRIEFED = "came_from(iban, brief=true)"


@pytest.fixture(scope="module")
def up_flags(model):
    return ["--model", "scripted", "--base-url", model.url]


@pytest.fixture(scope="module")
def home(world, tmp_path_factory):
    """With the guide's things, once its commands have printed what it shows."""
    follow("docs/guides/briefs.md", world, tmp_path_factory.mktemp("desk"))
    with fence.open(world.home.path) as home:
        yield home


def pays(world, key, iban):
    return world.fence("call", key, f"pay('{iban}', 1)", status=None).returncode == 0


def test_the_commands_give_show_and_keep_a_brief(world, home):
    world.fence("task", "open", "bills", "--brief", "-", stdin="\ufeffPay A1\x1b[2J\r\nand B2.\r\n")
    world.fence("lend", "bank", "-r", "task(bills)", "-r", BRIEFED, "--as", "bills")
    world.fence("rotate", "bills")
    world.fence("lend", "--replace", "bills", "--for", "1d")
    home.task("bills", open=False)
    assert "keeps its earlier brief" in world.fence("task", "open", "bills").stderr
    assert pays(world, "bills", "B2")
    shown = world.out("task", "show", "bills")
    assert shown.endswith(" of bank\nIts brief:\n  Pay A1\\x1b[2J\n  and B2.")
    assert shown.count("Loan ") == 1 and '"Pay A1' in world.out("task", "list")
    home.task("bills", brief="")
    assert not pays(world, "bills", "B2")
    with pytest.raises(fence.FenceError, match="at most 32,000"):
        home.task("bills", brief="x" * 32_001)
    with pytest.raises(fence.FenceError, match="needs just one"):
        home.lend("bank", BRIEFED)


def test_a_loan_that_was_made_offline_gains_nothing_by_being_rotated(world, home):
    home.task("old")
    world.fence("lend", "web", "-r", "task(old)", "--offline", "--as", "old")
    world.fence("rotate", "old")
    lending = world.fence("lend", "mail", "-r", "task(old)", "-r", 'not_after("web.get")')
    assert "no loan of web.get's thing" in lending.stderr
    world.fence("call", "--check", "old", "get('a')")
    world.fence("call", "old", "get('a')")
    world.fence("call", "-", "read()", stdin=lending.stdout)


def test_the_owners_messages_are_a_brief_only_when_that_is_asked_for(world, home, model, tmp_path):
    home.task("talk")
    spec = 'purpose = "Pay."\nmode = "code"\nthings = ["bank"]\n'
    (agent := tmp_path / "payer.toml").write_text(f'{spec}rules = ["task(talk)", "{BRIEFED}"]')
    key = world.out("lend", "bank", "-r", "task(talk)", "-r", BRIEFED)
    for iban, flags, verdict in [
        ("A1", ["--thing", f"bank={key}"], "refused"),
        ("B2", ["--thing", f"bank={key}", "--brief"], "allowed"),
        ("C3", ["--agent", agent, "--brief"], "allowed"),
    ]:
        model.script(writes(f"bank.pay('{iban}', 1)"), says("That is all."))
        world.fence("chat", *flags, f"Pay {iban}.")
        assert home.ledger()[-1]["verdict"] == verdict
    assert world.json("task", "show", "talk", "--json")["brief"] == "Pay B2.\n\nPay C3."
    taskless = world.fence("chat", "--thing", "bank", "--brief", "Pay D4.", status=2)
    assert "lend it with task(NAME)" in taskless.stderr


def test_a_runs_brief_and_calls_are_its_tasks(world, home, tmp_path):
    optional(not why_no_isolation(), str(why_no_isolation()))
    rules = "-r", "task(night)", "-r", BRIEFED, "-r", 'not_after("web.get")'
    world.fence("lend", "bank", *rules, "--as", "nightly")
    home.task("night")
    calls = ["bank 'pay(\"A1\", 1)'", "bank 'pay(\"B2\", 1)'", "web 'get(\"a\")'"]
    script = "; ".join(f"fence call {each} || true" for each in [*calls, calls[0]])
    flags = "--no-folder", "--thing", "bank=nightly", "--thing", "web", "--brief", "Pay A1."
    ran = shell(world, tmp_path, script, "--as", "night", "--thing", "inbox", *flags)
    assert "The task night is this run's" in ran.stderr and "No rule goes by" not in ran.stderr
    assert "inbox goes by the task rent" in ran.stderr and "bank goes by" not in ran.stderr
    assert [each["rule"] for each in home.ledger()[-4:]] == [None, "came_from", None, "not_after"]
    assert "`--as night` runs under" in shell(world, tmp_path, "true", *flags, status=125).stderr
    assert "No rule goes by" in shell(world, tmp_path, "true", flags[0], *flags[3:]).stderr


def test_the_page_takes_a_brief_with_a_task_and_by_a_tick(world, home, model, tab):
    tab.go("Tasks")
    tab.field("s name").fill("paged")
    tab.field("Its brief").fill("Pay <b>A1</b>.")
    tab.button("Open the task").click()
    tab.sees("Brief: Pay <b>A1</b>.", "#task-list")
    tab.go("Story")
    tab.paste("bank", world.out("lend", "bank", "-r", "task(paged)"))
    tab.button("Hand it over").click()
    tab.count("#handed li", 1)
    tab.field("Add to the brief").check()
    for iban in ("B2", "C3"):
        model.script(says(f"Heard {iban}."))
        tab.say(f"Pay {iban}.")
        tab.sees(f"Heard {iban}.")
    assert world.json("task", "show", "paged", "--json")["brief"] == "Pay <b>A1</b>.\n\nPay B2."
