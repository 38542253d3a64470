"""Changing a file of the owner's: its encoding and line ends stay, and no draft is left."""

import errno
import os
import signal
import subprocess
import sys
from codecs import BOM_UTF8
from datetime import datetime

import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st
from support.calendars import ics
from support.folders import Lent, plant, sha

from vats.errors import Failed
from vats.things.calendar.calendars import Calendars
from vats.things.calendar.store import CalendarFile
from vats.things.folder import texts
from vats.things.folder.folders import Folders

# A vat's part of one write, in a process that is killed at the named step.
KILLED = """
import os, signal, sys, threading
from pathlib import Path
from vats.atomic_files import AtomicWriter
kind, step, unnamed, top, notes = *sys.argv[1:4], *map(Path, sys.argv[4:])
if not unnamed:
    vars(os).pop("O_TMPFILE", None)
setattr(os, step, lambda *_, **__: os.kill(os.getpid(), signal.SIGKILL))
old = (top / "d/f").read_bytes()
if kind == "calendar":
    from vats.things.calendar.store import Store
    Store(top / "d/f", notes, AtomicWriter(notes)).replace(old, b"new")
else:
    from vats.things.folder.changes import Changes, Tree, hash_of
    writer = AtomicWriter(notes)
    changes = Changes(Tree(top, []), threading.Lock(), may_write_git=False, writer=writer)
    changes.write("d/f", "new", hash_of(old))
"""
TEXT = st.lists(st.sampled_from(["a", "\n", "\r\n", "\r"]), max_size=8).map("".join)


@pytest.mark.parametrize("text", ["café = 2\n", "caf\ufffd = 2\n", "€\n"])
def test_a_write_does_not_turn_another_encoding_into_utf_8(text):
    latin = "café = 1\r\n".encode("cp1252")
    with pytest.raises(Failed, match="would change its encoding; use edit"):
        texts.rewritten(latin, text)
    assert texts.rewritten(latin, "tea = 2\n") == b"tea = 2\r\n"


@given(TEXT, st.sampled_from([b"\n", b"\r\n"]), st.sampled_from([b"", BOM_UTF8]), st.booleans())
def test_a_file_keeps_its_line_ends_and_its_bom_whatever_is_written(text, end, bom, with_bom):
    data, text = bom + b"x" + end + b"y" + end, "\ufeff" * with_bom + text
    for new in (texts.rewritten(data, text), texts.edited(data, f"{bom.decode()}x", text)):
        assert new.count(b"\r\n") == (new.count(b"\n") if end == b"\r\n" else 0)
        assert new.count(BOM_UTF8) == bool(bom) and new.startswith(bom)
        assert (new.count(b"a"), new.count(b"\n") >= text.count("\n")) == (text.count("a"), True)


def test_a_file_with_both_line_ends_or_none_takes_what_is_written():
    for data in (b"a\r\na\n", b"a", b""):
        assert texts.rewritten(data, "a\na\r\n") == b"a\na\r\n"


@pytest.mark.parametrize("kind", ["folder", "calendar"])
@pytest.mark.parametrize(("step", "unnamed"), [("fsync", "yes"), ("rename", "yes"), ("fsync", "")])
async def test_a_kill_in_mid_write_leaves_no_draft(tmp_path, kind, step, unnamed):
    top, notes = plant(tmp_path / "top", {"d/f": ics()}), plant(tmp_path / "vat", {"secret": ""})
    command = [sys.executable, "-c", KILLED, kind, step, unnamed, top, notes]
    done = await trio.run_process(command, check=False, stdin=subprocess.DEVNULL)
    assert done.returncode == -signal.SIGKILL
    is_named = step == "rename" or not unnamed or sys.platform != "linux"
    assert len(list(top.glob("d/.*"))) == is_named
    if kind == "folder":
        async with trio.open_nursery() as nursery:
            Folders(notes, [], nursery)
    else:
        Calendars(notes, notes, datetime.now, str)
    assert list(top.glob("d/*")) == [top / "d/f"] and (top / "d/f").read_bytes() == ics()
    assert not list(notes.glob(".*"))


@pytest.mark.parametrize(("call", "code"), [("fchown", errno.EINVAL), ("fchmod", errno.ENOTSUP)])
def test_a_write_goes_on_where_an_owner_or_a_mode_cannot_be_set(tmp_path, monkeypatch, call, code):
    """As for a file of the host's in a rootless container, or one on a share."""

    def refuse(*_):
        raise OSError(code, os.strerror(code))

    (file := tmp_path / "f").write_bytes(b"old")
    monkeypatch.setattr(os, call, refuse)
    CalendarFile(file, tmp_path).replace(b"old", b"new")
    assert file.read_bytes() == b"new"


async def test_a_lent_folder_keeps_a_files_form_and_notes_its_drafts_in_the_home(
    world, owner, tmp_path
):
    files = {"latin": "é\n".encode("cp1252"), "unix": b"a\n"}
    folder = await Lent.new(owner, plant(tmp_path, files))
    args = {"path": "latin", "text": "é!\n", "hash": sha(files["latin"])}
    assert "not UTF-8" in await folder.error("write", **args)
    notes = world.home.folder("folder")
    os.utime(notes, (0, 0))
    await folder.call("write", path="unix", text="a\r\nb\r\n", hash=sha(b"a\n"))
    await folder.edit("unix", "b", "b\r\nc")
    assert {p.name: p.read_bytes() for p in tmp_path.iterdir()} == files | {"unix": b"a\nb\nc\n"}
    assert notes.stat().st_mtime > 0 and not list(notes.glob(".draft-*"))
