"""A folder's `diff`, `grep`'s context and .gitignore, and `edit` of every place."""

import random
import subprocess

import trio
from support.folders import PROJECT, SECRET, SOURCE, Lent, plant

from vats.diffs import hunks
from vats.things.folder import loan_diff, searches


async def test_diff_shows_what_the_loan_changed_and_no_hidden_file(owner, tmp_path, monkeypatch):
    folder = await Lent.new(owner, plant(tmp_path, PROJECT | {"src/logo": b"\0", "src/none": ""}))
    lent = await folder.under('path(except_=[".env"], on=[read])')
    await lent.edit("src/app.py", "one", "1")
    await (await lent.under(SOURCE)).edit("src/app.py", "three\n", "3")
    await (await folder.under()).edit("private/plans.txt", "KEY", "other")
    await lent.call("move", path="src/deep/util.py", to="util.py")
    for path in (".env", "src/logo", "src/none"):
        await lent.call("delete", path=path)
    await lent.edit("README.md", "Shop", "Store")
    await lent.edit("README.md", "Store", "Shop")

    async def diff(by, **args):
        return {f["path"]: f["text"] for p in await by.pages("diff", **args) for f in p["files"]}

    shown = {
        "src/app.py": "@@ -1,3 +1,3 @@\n-one\n+1\n two\n-three\n+3\n\\ No newline at end of file\n",
        "src/deep/util.py": "[deleted]\n@@ -1 +0,0 @@\n-two\n",
        "src/logo": "[deleted, binary]\n",
        "src/none": "[deleted]\n",
        "util.py": "[new]\n@@ -0,0 +1 @@\n+two\n",
    }
    assert await diff(lent) == shown
    assert list(await diff(lent, path="src/deep")) == ["src/deep/util.py"]
    assert SECRET in (await diff(folder))[".env"]
    monkeypatch.setattr(loan_diff, "MAX_PATHS", 2)
    assert len(await lent.pages("diff")) == 3 and await diff(lent) == shown


def test_git_applies_our_hunks(tmp_path):
    chance, patch, wanted = random.Random(2), b"", {}
    for n in range(150):
        kinds = [b"%d\r\n" % each for each in range(chance.choice([2, 20, 2000]))]
        old = chance.choices(kinds, k=chance.choice([0, 1, 30, 400]))
        new = list(old)
        for _ in range(chance.randint(1, 6)):
            at = chance.randint(0, len(new))
            new[at : at + chance.randint(0, 3)] = chance.choices(kinds, k=chance.randint(0, 3))
        old, new = (b"".join(each) + chance.choice([b"", b"end"]) for each in (old, new))
        (tmp_path / str(n)).write_bytes(old)
        wanted[str(n)] = new
        assert hunks(old, old) == b""
        patch += b"--- a/%d\n+++ b/%d\n%b" % (n, n, hunks(old, new)) if old != new else b""
    subprocess.run(["git", "apply", "--whitespace=nowarn"], input=patch, cwd=tmp_path, check=True)
    assert {file.name: file.read_bytes() for file in tmp_path.iterdir()} == wanted
    lines = [b"%d\n" % n for n in range(20_000)]
    edited = b"".join(b"x\n" if n % 100 == 50 else line for n, line in enumerate(lines))
    assert hunks(b"".join(lines), edited).count(b"\n") == 200 * 9


async def test_context_is_the_same_across_blocks_and_pages(owner, tmp_path, monkeypatch):
    hits = {1, 2, 9, 14, 30, 31, 40}
    lines = [f"{'hit' if n in hits else 'line'} {n}" for n in range(1, 41)]
    folder = await Lent.new(owner, plant(tmp_path, {"a": "\r\n".join(lines), "b": "x\nhit\n"}))
    wanted = [("a", n, t) for n, t in enumerate(lines, 1) if any(abs(n - h) <= 2 for h in hits)]
    for block, page in [(1 << 18, 200), (16, 200), (16, 1), (40, 3)]:
        monkeypatch.setattr(searches, "_BLOCK_BYTES", block)
        monkeypatch.setattr(searches, "MAX_MATCHES", page)
        assert await folder.found("hit", context=2) == [*wanted, ("b", 1, "x"), ("b", 2, "hit")]
    assert "at most 20" in await folder.error("grep", pattern="x", context=21)


async def test_gitignore_leaves_out_what_git_does(owner, tmp_path):
    names = "a.log keep.log build/x src/build docs/a/b.tmp docs/c.tmp top src/top #x !y {a,b} a"
    names += " src/b.log only/a.py only/b.txt only/d/c.py local out/kept"
    ignores = {
        ".gitignore": "\ufeff# x\r\n*.log  \r\n!keep.log\nbuild/\n/top\ndocs/**/*.tmp\n[\n"
        "\\#x\n\\!y\n{a,b}\nout/\n!out/kept\nx\\ \n",
        "src/.gitignore": "!b.log",
        "only/.gitignore": "*\n!*/\n!*.py\n",
    }
    plant(tmp_path, dict.fromkeys([*names.split(), "x "], "needle") | ignores)
    await trio.run_process(["git", "init", "-q"], cwd=tmp_path)
    plant(tmp_path, {".git/info/exclude": "local\n"})
    command = ["git", "ls-files", "-oz", "--exclude-standard"]
    listed = (await trio.run_process(command, cwd=tmp_path, capture_stdout=True)).stdout
    wanted = {each for each in listed.decode().split("\0") if each and each not in ignores}
    folder = await Lent.new(owner, tmp_path)
    assert {path for path, *_ in await folder.found("needle", gitignore=True)} == wanted
    assert await folder.found("needle", path="docs", gitignore=True) == []
    # A hidden .gitignore would tell its patterns by what goes missing.
    lent = await folder.under('path(except_=[".gitignore", ".git"])')
    assert await lent.found("needle", gitignore=True) == await lent.found("needle")


async def test_edit_replaces_every_place_and_keeps_each_lines_end(owner, tmp_path):
    folder = await Lent.new(
        owner, plant(tmp_path, {"a": "\ufeffx x\r\nx\nxxx\r\n", "b": "x" * 999})
    )
    edit = {"path": "a", "old": "x", "new": "y\nz", "hash": await folder.hash("a")}
    assert "6 times" in await folder.error("edit", **edit)
    assert "not in the file" in await folder.error("edit", **edit | {"old": "q"}, all=True)
    await folder.call("edit", **edit, all=True)
    wanted = "\ufeffy\r\nz y\r\nz\r\ny\nz\n" + "y\r\nz" * 3 + "\r\n"
    assert (tmp_path / "a").read_bytes() == wanted.encode()
    edit = {"path": "b", "old": "x", "new": "y" * 99_999, "hash": await folder.hash("b")}
    assert "over 8 MiB" in await folder.error("edit", **edit, all=True)
