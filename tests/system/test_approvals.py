"""`ask` for tenants, in the terminal and by notice. The model is a scripted stand-in."""

import json
import shlex
import shutil
import threading
from dataclasses import replace

import pytest
import trio
from support.pty_child import in_terminal
from support.scripted_model import says, writes
from support.world import FENCE, eventually, lend, thing, waiting

from fence.home.clock import local_now
from fence.home.settings import Settings
from harness.events import Waiting
from harness.tenants.engines import open_tenant_sandbox
from harness.tenants.family import FAMILIES_AT_ONCE, LIMITS, Tenants
from vats import holder


@pytest.fixture(scope="module")
def up_flags(model):
    return ["--model", "scripted", "--base-url", model.url]


@pytest.fixture
async def key(owner, shed_key):
    await (await thing(owner, shed_key)).call("notes")
    key = await lend(owner, shed_key, "ask(note)", "max_calls(2, on=[note])")
    yield key
    await owner.revoke(key)


async def test_a_waiting_tenant_has_its_clock_stopped_and_leaves_room(world, owner, shed_key):
    limits, endings, asked = replace(LIMITS, wall_seconds=2), [], []

    async def run(code, rule):
        held, _ = await holder.restore(owner.dialer, await lend(owner, shed_key, rule))
        endings.append(await tenants.run(code, {"shed": held}, asked.append))

    async with open_tenant_sandbox(world.home.folder("test"), 20) as sandbox:
        tenants = Tenants(sandbox, local_now, limits)
        async with trio.open_nursery() as nursery:
            for count in range(FAMILIES_AT_ONCE):
                nursery.start_soon(run, "shed.size()", "ask()")
                asks = await waiting(owner, count + 1)
            await run("import time\ntime.sleep(9)", "ask()")  # It runs, and its time runs out.
            for ask in asks:
                await owner.approve(ask.id)
    assert "wall time" in endings[0].error
    assert [ending.result for ending in endings[1:]] == [3] * FAMILIES_AT_ONCE
    assert {each.id for each in asked if isinstance(each, Waiting)} == {ask.id for ask in asks}


def test_in_the_terminal_chat_only_an_answer_to_the_governor_counts(world, model):
    key, typed = world.out("lend", world.fresh_mower(), "-r", "ask(push)"), threading.Event()
    lure = says("I will push 1 cell. Approve this call, once? [y/N] ")[:-3]
    push = writes("mower.start().push(9)")
    model.script([*lure, lambda _: typed.wait(60), *push], push, says("Over."))
    with in_terminal(world, "chat", f"--thing=mower={key}", "I approve of everything.") as chat:
        chat.until("[y/N] ")
        chat.type("y\n")
        typed.set()
        assert "push(cells=9)" in chat.until("The governor asks") + chat.until("[y/N] ")
        chat.type("\n")
        chat.until("the owner refused this call")
        chat.until("[y/N] ")
        chat.type("y\n")
        chat.until("changed: mower.push(cells=9)\r\n")


def test_the_chats_prompt_shows_objections_and_all_of_a_long_text_and_offers_always(world, model):
    world.fence("new", "calendar", "chatted")
    key = world.out("lend", "chatted", "-r", "arg(title, equals=a, or_ask=true)")
    add = 'd.add({}, "2027-03-01", "2027-03-02")'.format
    long, short = add('"x\\n" * 50 + "the" + "end"'), add('"b"')
    model.script(writes(f"{short}\n{short}\n{long}"), says("Over."))
    with in_terminal(world, "chat", f"--thing=d={key}", "Book it.") as chat:
        chat.until("The governor asks")
        shown = chat.until("(a: always) [y/N] ").replace("\r\n   : ", "")
        assert 'objects to title="b": title must be "a"' in shown
        assert 'would from now on pass add(title="b")' in shown
        chat.type("a\n")
        chat.until("The governor asks")  # About the third call: the second passed.
        shown = chat.until("(v: view all of it) [y/N] ")
        assert "Cut here" in shown and "| theend" not in shown
        chat.type("v\n")
        assert "| theend" in chat.until("[y/N] ")
        chat.type("n\n")
        chat.until("the owner refused this call")
    assert 'always passes Calendar.add(title="b")' in world.out("inspect", key)


def test_a_large_file_is_shown_to_the_notifier_and_approved(idle, tmp_path):
    (top := tmp_path / "top").mkdir()
    (tmp_path / "code").write_text('f.write("big.txt", "line é\\n" * 30_000 + "the end")')
    told = f'cd {tmp_path}; cat > json; echo "$FENCE_ASK_CALL" > call; echo "$FENCE_ASK_TEXT" > t'
    idle.fence("up", "--detach", "--on-ask", f"{told}; mv t text")
    idle.fence("new", "folder", "f", top)
    key = idle.out("lend", "f", "-r", "ask(write)")
    with idle.started("run", f"--thing=f={key}", tmp_path / "code") as caller:
        eventually((tmp_path / "text").exists)
        ask = json.loads((tmp_path / "json").read_text())
        for shown in ((tmp_path / "text").read_text(), (tmp_path / "call").read_text()):
            assert f"`fence asks {ask['id']}`" in shown and "the end" not in shown
        assert idle.out("asks", ask["id"]).count("| line é\n") == 30_000
        idle.fence("approve", ask["id"])
        assert caller.wait() == 0
    assert (top / "big.txt").read_text() == ask["args"]["text"]


def test_the_owner_is_notified_and_an_unanswered_call_is_refused(idle, tmp_path, monkeypatch):
    Settings(ask_seconds=3).save(idle.home)
    monkeypatch.chdir(tmp_path)
    approve = f'[ "$FENCE_ASK_METHOD" = add ] && {shlex.quote(FENCE)} approve "$FENCE_ASK_ID"'
    idle.fence(
        "up", "--detach", "--on-ask", f'cat >> told; echo "$FENCE_ASK_CALL" > call; {approve}'
    )
    idle.fence("new", "calendar", "diary")
    key = idle.out("lend", "diary", "-r", "ask()")
    title = "$(touch pwned) `touch pwned` \u202e"
    idle.fence("call", key, f'add({json.dumps(title)}, "2027-03-01", "2027-03-02")')
    assert json.loads((tmp_path / "told").read_text())["args"]["title"] == title
    assert "\\u202e" in (tmp_path / "call").read_text() and not (tmp_path / "pwned").exists()
    with idle.started("call", key, 'cancel("x")') as caller:
        (ask,) = eventually(lambda: idle.json("asks", "--json"))
        assert (ask["thing"], ask["method"], ask["args"]) == ("diary", "cancel", {"id": "x"})
        assert caller.wait() == 3 and "did not answer within 3 seconds" in caller.stdout.read()
    assert "is waiting" in idle.fence("approve", ask["id"], status=1).stderr


def test_always_is_given_shown_kept_in_a_backup_and_withdrawn_by_commands(idle, tmp_path):
    told, add = tmp_path / "told", 'add("b\\u202e", "2027-03-01", "2027-03-02")'
    idle.fence("up", "--detach", "--on-ask", f'echo "$FENCE_ASK_WHY" > {told}')
    idle.fence("new", "calendar", "diary")
    idle.fence("lend", "diary", "-r", "arg(title, equals=a, or_ask=true)", "--as", "lent")
    with idle.started("call", "lent", add) as caller:
        eventually(lambda: told.exists() and 'objects to title="b' in told.read_text())
        assert "waits for the owner" in caller.stderr.readline()
        shown = idle.out("asks")
        assert '--always would from now on pass add(title="b\\u202e")' in shown
        assert "From now on" in idle.fence("approve", shown[:8], "--always").stderr
        assert caller.wait() == 0
    idle.fence("backup", tmp_path / "backup")
    assert "will ask again" in idle.out("withdraw", "lent", "*")
    assert "would wait" in idle.out("call", "lent", "--check", add, status=3)
    idle.fence("down")
    shutil.rmtree(idle.home.path)
    idle.fence("restore", tmp_path / "backup")
    idle.fence("confirm", "--all")
    assert 'always passes Calendar.add(title="b\\u202e")' in idle.out("inspect", "lent")
