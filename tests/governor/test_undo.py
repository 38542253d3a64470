"""`fence undo`, and the history that it and a folder's `diff` go by."""

import json
import random
import sqlite3
from contextlib import closing, suppress

import pytest
from support.calendars import HOUR, Made, ics
from support.folders import PROJECT, SOURCE, Lent, plant, sha
from support.world import lend, thing

from fence.actions.undo import Item, Undone
from fence.actions.undo import undo as undo_action
from fence.backups.archive import belongs
from fence.owner.replacing import replace
from fence.owner.staging import Committed, Delete, Link, Steps, Write
from fence.profiles import ModelApi
from vats.errors import MAY_HAVE_EFFECT, Failed, Uncertain, UsageError
from vats.things import history
from vats.things.folder.files import Files
from vats.things.history import Caller, Change, History


async def undo(owner, run, **options):
    done = await undo_action.at("python")(owner, run, **options)
    return [each.what for each in done.undone], {each.what: each.why for each in done.left}


def tree(top):
    return {
        str(path.relative_to(top)): (
            path.lstat().st_mode,
            path.readlink() if path.is_symlink() else path.is_file() and path.read_bytes(),
        )
        for path in top.rglob("*")
    }


async def test_a_run_is_undone_newest_first_and_what_stays_is_named(owner, shed_key, tmp_path):
    top = plant(tmp_path / "top", PROJECT | {"bin/tool": b"\0\xff", "flip": "x", "mine": "old"})
    (top / "bin/tool").chmod(0o750)
    (top / "link").symlink_to("flip")
    (top / "empty").mkdir()
    folder, before = await Lent.new(owner, top), tree(top)
    plant(owner.home.runs, {"run-1": ""})
    await owner.set_task("run-1", is_open=True)
    lent = await folder.under('task("run-1")')
    child, other = await lent.under(SOURCE), await folder.under()
    await lent.edit("src/app.py", "one", "1")
    await child.edit("src/app.py", "two", "2")
    await lent.call("move", path="src/app.py", to="new/deep/app.py")
    await lent.call("write", path="src/app.py", text="again")
    await lent.call("write", path="empty/made", text="x")
    await lent.edit("mine", "old", "new")
    await other.edit("README.md", "Shop", "Store")
    steps = await Steps.open(owner, lent.key)
    (source := tmp_path / "source").write_bytes(b"\1")
    for step in [
        Delete("bin/tool", sha(b"\0\xff")),
        Delete("flip", sha(b"x")),
        Write("flip/inner", "", source, sha(b"\1"), 1, 0o700),
        Link("link", sha(b"flip"), "elsewhere"),
        Committed(Delete("README.md", ""), "fence/run-1"),
    ]:
        await steps.make(step)
    shed = await thing(owner, await lend(owner, shed_key, 'task("run-1")'))
    await shed.call("note", number=1)
    (top / "mine").write_text("the owner's")
    await owner.set_task("run-1", is_open=False)
    await owner.revoke(lent.key)

    changed, planned = tree(top), await undo(owner, "run-1", dry_run=True)
    assert tree(top) == changed
    undone, left = await undo(owner, "run-1")
    assert (undone, left) == planned
    assert undone == [
        *("link", "flip/inner", "flip", "bin/tool", "empty/made", "src/app.py"),
        "src/app.py -> new/deep/app.py",
    ]
    assert left == {
        "mine": "it has changed since",
        "a change on the branch fence/run-1": "git branch -D fence/run-1 deletes it",
        "note(...)": "this kind of thing has no undo",
    }
    assert tree(top) == before | {name: changed[name] for name in ("mine", "README.md")}
    entries = [each async for page in owner.ledger(all_kinds=True) for each in page]
    said = [json.loads(each.args) for each in entries if each.kind == "thing"]
    assert [list(each) for each in said if "interface" not in each][:2] == [
        ["undo"],
        ["undone", "left"],
    ]

    # What the owner makes again on purpose is not taken a second time.
    (top / "empty/made").write_text("x")
    assert await undo(owner, lent.key) == ([], {k: v for k, v in left.items() if k != "note(...)"})
    loan = (await owner.describe(other.key)).loans[-1].id
    assert await undo(owner, loan[:8]) == (["README.md"], {})
    owner.home.keyring.put("run-1", other.key)
    for bad, why in [(other.key, "both a run and"), (folder.key, "the owner's key")]:
        with pytest.raises(UsageError, match=why):
            await undo(owner, bad)

    (kept,) = owner.home.path.glob("vats/folder/history/*.sqlite")
    assert kept.stat().st_mode & 0o777 == 0o600
    assert not belongs(str(kept.relative_to(owner.home.path)))
    await owner.remove(folder.key)
    assert not any(kept.parent.iterdir())
    assert set((await undo(owner, loan))[1].values()) == {"the thing has been removed"}


async def test_the_changes_of_a_replaced_loan_are_its_successors_too(owner, tmp_path):
    keys = [await lend(owner, (await Lent.new(owner, plant(tmp_path / "top", {"a": "0"}))).key)]
    for name in "bcd":
        await (await thing(owner, keys[-1])).call("write", path=name, text="")
        keys.append((await replace(owner, keys[-1])).key)
    assert await undo(owner, keys[1]) == (["c", "b"], {})
    assert await undo(owner, keys[3]) == (["d"], {})


def test_only_requests_to_a_model_are_left_in_a_complete_undo():
    model = Item(ModelApi("claude", "https://example.com", "", (), ()).petname, "post(...)")
    assert not Undone(False, left=[model]).is_incomplete
    assert Undone(False, left=[model, Item("github-api", "post(...)")]).is_incomplete


async def test_any_changes_are_undone_even_if_an_undo_is_cut_off(owner, tmp_path, monkeypatch):
    names, take_back = ["a", "b", "d/a", "d/e/b"], Files.take_back
    top = plant(tmp_path, {"a": "0", "d/a": "1"})
    folder, before, chance = await Lent.new(owner, top), tree(top), random.Random(1)
    for _ in range(4):
        lent = await folder.under()
        hands = [lent, lent, await lent.under()]
        for _ in range(12):
            call, (path, to) = chance.choice(hands).call, chance.sample(names, 2)
            if not (top / path).exists():
                await call("write", path=path, text=chance.choice("012"))
            elif (how := chance.random()) < 0.4:
                hash_ = sha((top / path).read_bytes())
                await call("write", path=path, text=chance.choice("012"), hash=hash_)
            elif how < 0.7 and not (top / to).exists():
                await call("move", path=path, to=to)
            else:
                await call("delete", path=path)

        def cut_off(self, change, old):
            take_back(self, change, old)
            if chance.random() < 0.3:
                raise RuntimeError  # After the change is taken back, and before that is noted.

        with monkeypatch.context() as patch:
            patch.setattr(Files, "take_back", cut_off)
            await undo(owner, lent.key)
        assert (await undo(owner, lent.key))[1] == {} and tree(top) == before


async def test_what_is_not_kept_is_named_and_a_change_waits_for_its_history(
    owner, tmp_path, monkeypatch
):
    top = plant(tmp_path, {"old": "1", "linked": "2", "moved": "3", "x": "4"})
    (top / "second").hardlink_to(top / "linked")
    (top / "third").hardlink_to(top / "moved")
    lent = await (await Lent.new(owner, top)).under()
    monkeypatch.setattr(history, "KEPT_CHANGES", 2)
    await lent.call("delete", path="old")
    await lent.call("delete", path="linked")
    await lent.call("move", path="moved", to="there")
    assert await undo(owner, lent.key) == (
        ["moved -> there"],
        {
            "linked": "its old bytes could not be kept",
            'delete(path="old")': "nothing is kept to undo it with",
        },
    )
    with closing(sqlite3.connect(*owner.home.path.glob("vats/folder/history/*.sqlite"))) as db:
        db.execute("DROP TABLE versions")
    assert "history for undo cannot be used" in await lent.error("delete", path="x")
    assert (top / "x").exists()


def test_old_bytes_are_kept_for_a_time_and_a_size_and_once_for_many_edits(tmp_path, monkeypatch):
    now, by = [0.0], Caller(["loan"], 1)
    kept = History(tmp_path / "h.sqlite", lambda: now[0])

    def change(item, before, after, old):
        with kept.keeping(by, Change(item, before, after, item), old):
            pass

    for n in range(5):
        change("a", f"v{n}", f"v{n + 1}", b"swordfish %d" % n)
    assert [kept.old(f"v{n}") for n in range(3)] == [b"swordfish 0", None, None]
    with pytest.raises(Failed), kept.keeping(by, Change("b", "b0", "b1", "b"), b"b"):
        raise Failed("not made")
    now[0] = 30 * 86400 - 1
    assert kept.first_states(["loan"]) == {"a": "v0"}
    now[0] += 2
    assert kept.first_states(["loan"]) == {}
    kept.expire()
    assert not any(b"swordfish" in file.read_bytes() for file in tmp_path.iterdir())
    monkeypatch.setattr(history, "KEPT_BYTES", 300_000)
    for name in "cde":
        change(name, name, "", bytes(100_000))
    assert list(kept.first_states([])) == ["d", "e"]
    kept.close()


async def test_a_calendars_events_come_back_and_others_changes_stay(owner, tmp_path):
    times = "DTSTART:20270301T090000Z DTEND:20270301T100000Z"
    data = ics(
        *(f"UID:{name} SUMMARY:{name} {times}" for name in ("moved", "gone", "mine", "other")),
        f"UID:s SUMMARY:series {times} RRULE:FREQ=DAILY;COUNT=3",
        f"SUMMARY:nameless {times}",
    )
    made = await Made.new(owner, tmp_path, data)
    before, key = await made.events(), await lend(owner, made.key)
    call, ids = (await thing(owner, key)).call, {each["title"]: each["id"] for each in before}
    await call("reschedule", id=await call("add", title="added", **HOUR), **HOUR)
    for title in ("moved", "mine", "series", "nameless"):
        await call("reschedule", id=ids[title], **HOUR)
    await call("cancel", id=ids["gone"])
    await call("cancel", id=next(each["id"] for each in before if each["title"] == "series"))
    made.path.write_bytes(made.path.read_bytes().replace(b":mine", b":Mine"))
    await made.call("cancel", id=ids["other"])
    assert await undo(owner, key) == (
        ["series", "gone", "nameless", "moved", "added"],
        {"mine": "it has changed since"},
    )
    after = {each["id"]: each for each in await made.events() if each["title"] != "Mine"}
    assert after == {each["id"]: each for each in before if each["title"] not in ("mine", "other")}


async def test_calls_that_a_crash_cut_off_are_undone_or_named(owner, tmp_path, monkeypatch):
    top, step = plant(tmp_path, {"made": "1", "noted": "2", "lost": "3"}), Files._step
    lent = await (await Lent.new(owner, top)).under()

    class Killed(BaseException):
        pass

    def remove(self, spot, old, by):
        with suppress(Killed):
            if spot.path != "lost":
                with step(self, spot, old, "", by):
                    if spot.path == "made":
                        (top / "made").unlink()
                    raise Killed
        raise Uncertain(f"the vat went away{MAY_HAVE_EFFECT}")

    with monkeypatch.context() as patch:
        patch.setattr(Files, "remove", remove)
        for path in ("made", "noted", "lost"):
            await lent.error("delete", path=path)
    why = "its outcome is unknown, and nothing is kept to undo it with"
    assert await undo(owner, lent.key) == (["made"], {'delete(path="lost")': why})
    assert [(top / path).read_text() for path in ("made", "noted", "lost")] == ["1", "2", "3"]
