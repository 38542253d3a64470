"""The owner's process reads and changes a folder under a loan, and old rules hold what is new."""

import json

import pytest
from support.folders import PROJECT, SOURCE, Lent, plant, sha
from support.world import failure

from fence.owner.staging import Delete, Link, Steps, Write, begin_draft
from vats.errors import Failed, Refused
from vats.things.folder import files

APP = sha(PROJECT["src/app.py"].encode())


def staged(folder, path, data, expected="", mode=0):
    (source := folder / sha(data)).write_bytes(data)
    return Write(path, expected, source, sha(data), len(data), mode)


async def calls(owner):
    return [each async for page in owner.ledger() for each in page]


async def test_a_draft_is_one_recorded_call_that_only_path_may_limit(owner, tmp_path):
    folder = await Lent.new(owner, top := plant(tmp_path / "top", PROJECT))
    lent = await folder.under(
        *('path(except_=[".env"], on=[read])', 'path("src/**", on=[write])', "via(local)"),
        *("max_calls(1, on=[write])", "deny(start)", "ask(delete)", "arg(text, max_length=9)"),
        *("allow(list, read, grep, write, delete, start)", "after(read, on=[delete])"),
    )
    source = await begin_draft(owner, lent.key, "run")
    assert source.place == top and not source.may_write_git
    shown = [path for path in PROJECT if all(each.has_file(path) for each in source.scopes)]
    assert shown == [path for path in PROJECT if ".env" not in path]
    (entry,) = await calls(owner)
    assert (entry.outcome, entry.reads, json.loads(entry.args)["draft"]) == ("ok", True, "run")
    for rule in (
        *("deny(read)", "deny(grep)", "allow(list, write)", "max_calls(99)", "hide(text)"),
        *("max_calls(9, on=[read])", "arg(end, max=9)", "ask(read)", "no_repeat()"),
        *("after(list, on=[read])", "via(tls, on=[read])", "came_from(path, list, on=[read])"),
    ):
        with pytest.raises(Refused) as refusal:
            await begin_draft(owner, (await folder.under(rule)).key, "run")
        assert refusal.value.guard == rule.partition("(")[0]
    assert (await calls(owner))[-1].verdict == "refused"


async def test_steps_write_any_bytes_exactly_and_are_governed_calls(owner, tmp_path):
    planted = PROJECT | {"src/crlf": "a\r\n", "src/to-folder": "x", "src/to-file/a/b": "x"}
    folder = await Lent.new(owner, top := plant(tmp_path / "top", planted))
    (top / "src/old-link").symlink_to("/nowhere")
    lent = await folder.under(SOURCE, "max_calls(7, on=[write])")
    steps, large = await Steps.open(owner, lent.key), bytes(9 << 20)
    wanted = [
        Delete("src/old-link", sha(b"/nowhere")),
        Delete("src/to-folder", sha(b"x")),
        Delete("src/to-file/a/b", sha(b"x")),
        Delete("src/deep/util.py", sha(b"two\n"), folders=0),
        staged(tmp_path, "src/to-folder/large", large, mode=0o4755),
        staged(tmp_path, "src/to-file", b""),
        staged(tmp_path, "src/crlf", b"b\n", sha(b"a\r\n"), 0o600),
        Link("src/app.py", APP, "crlf"),
    ]
    more = [staged(tmp_path, path, b"x") for path in ("src/.env", "src/.git/x", *["src/y"] * 4)]
    found = await steps.rehearse(wanted + more)
    guards = [each and getattr(each, "guard", "world") for each in found]
    assert guards == [None] * 8 + ["path", "world", None, None, None, "max_calls"]
    assert (top / "src/old-link").is_symlink()
    for step in wanted:
        await steps.make(step)
    assert (top / "src/to-folder/large").read_bytes() == large
    assert (top / "src/to-folder/large").stat().st_mode & 0o7777 == 0o755
    assert (top / "src/crlf").read_bytes() == b"b\n" and (top / "src/to-file").is_file()
    assert (top / "src/crlf").stat().st_mode & 0o777 == 0o600
    assert str((top / "src/app.py").readlink()) == "crlf" and not any((top / "src/deep").iterdir())
    assert not (top / "src/old-link").is_symlink()
    recorded = [json.loads(each.args) for each in await calls(owner) if each.outcome == "ok"]
    assert recorded[4]["exact"] == {
        "sha256": sha(large),
        "size": 9 << 20,
        "mode": 0o755,
        "link": False,
    }

    swapped = staged(tmp_path, "src/new", b"shown")
    swapped.source.write_bytes(b"other")
    for step, why in [
        (swapped, "not those that were recorded"),
        (staged(tmp_path, "src/crlf", b"c", sha(b"a\r\n")), "stale"),
        (staged(tmp_path, "src/crlf", b"c"), "already exists"),
        (Delete("src/crlf", sha(b"a\r\n")), "stale"),
    ]:
        with pytest.raises(Failed, match=why):
            await steps.make(step)
    assert not (top / "src/new").exists() and (top / "src/crlf").read_bytes() == b"b\n"
    with pytest.raises(Refused, match="used up"):
        await steps.make(staged(tmp_path, "src/more", b"x"))

    # No borrower can do the same, and nor can a door that acts for one.
    exact = {"sha256": sha(b"other"), "size": 5}
    for call in (folder.call, (await owner.act_for(folder.key)).thing.call):
        refused = await failure(
            call("write", path="x", text="", exact=exact, source=str(swapped.source))
        )
        assert refused["error"] == "only the owner can give exact"

    # A rule about the text sees it, or else refuses.
    lent = await folder.under('arg(text, not_matches=".*evil.*")')
    steps = await Steps.open(owner, lent.key)
    texts = [staged(tmp_path, "t", data) for data in (b"fine\r\n", b"evil", b"\xff", b"a\0")]
    assert [each and each.guard for each in await steps.rehearse(texts)] == [None, *["arg"] * 3]
    await steps.make(texts[0])
    assert (top / "t").read_bytes() == b"fine\r\n"


async def test_rules_from_before_a_method_or_parameter_are_not_got_round(owner, tmp_path):
    folder = await Lent.new(owner, plant(tmp_path, PROJECT))
    edit = {"path": "src/app.py", "old": "one", "new": "one", "hash": APP, "all": True}
    grep = {"pattern": "two", "context": 1}
    for rules, method, args, guard in [
        (["deny(read, grep)"], "diff", {}, "deny"),
        (['allow("d*")'], "diff", {}, "allow"),
        (["hide(text, on=[read])"], "diff", {}, "hide"),
        (["max_calls(5, on=[read])"], "diff", {}, "max_calls"),
        (["ask(read)"], "diff", {}, "ask"),
        (["arg(end, max=5)"], "diff", {}, "arg"),
        (["max_calls(5)", "deny(write, edit, move, delete)", "hide(hash)"], "diff", {}, None),
        (["arg(pattern, equals=two)"], "grep", grep, "arg"),
        (["per_value(pattern, different=1)"], "grep", grep, "per_value"),
        (["arg(pattern, equals=two)"], "grep", {"pattern": "two", "gitignore": True}, None),
        (["arg(pattern, equals=two)", "arg(context, max=1)"], "grep", grep, None),
        (["arg(new, max_length=9)"], "edit", edit, "arg"),
        (["max_calls(1, on=[edit])", SOURCE], "edit", edit, None),
    ]:
        call = (await folder.under(*rules)).call(method, **args)
        assert (await failure(call))["guard"] == guard if guard else await call, rules
    # The loan that has the rule has to allow it, and not one that its holder adds.
    narrowed = await (await folder.under("arg(pattern, equals=two)")).under("arg(context, max=1)")
    assert (await failure(narrowed.call("grep", **grep)))["guard"] == "arg"


async def test_a_file_too_large_to_keep_is_still_replaced_by_its_hash(owner, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "KEPT_ITEM_BYTES", 4)
    lent = await (await Lent.new(owner, top := plant(tmp_path / "top", {"a": "large"}))).under()
    steps = await Steps.open(owner, lent.key)
    with pytest.raises(Failed, match="stale"):
        await steps.make(staged(tmp_path, "a", b"larger", sha(b"other")))
    await steps.make(staged(tmp_path, "a", b"larger", sha(b"large")))
    await steps.make(staged(tmp_path, "b", b"larger"))
    taken = await owner.undo([(await owner.describe(lent.key)).loans[-1].id], dry_run=False)
    assert [(each.what, each.undone) for each in taken] == [("b", True), ("a", False)]
    assert [file.read_text() for file in top.iterdir()] == ["larger"]
