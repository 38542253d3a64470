"""Undo and a folder's newer methods, through real processes, in a home that a release made."""

import json

from support.guides import follow
from support.homes import unpack

import fence


def test_an_old_homes_folder_has_what_is_new_and_its_keys_gain_nothing(idle, tmp_path):
    unpack("lent-folder", idle)
    (top := tmp_path / "shop").mkdir()
    (top / "a.txt").write_text("one\ntwo\n")
    (record,) = idle.home.path.glob("vats/folder/*.json")
    record.write_text(record.read_text().replace("/shop", str(top)))
    idle.fence("up", "--detach")
    with fence.open(idle.home.path) as home:

        def guard(key, call):
            try:
                home.call(key, call)
            except fence.Refused as refusal:
                return refusal.guard
            return None

        assert len(home.call("shop", 'grep("one", context=1)')["matches"]) == 2
        assert guard("once", 'grep("one")') == "no_repeat"  # It was made before the upgrade.
        assert guard("scripted", 'grep("one")') is None  # The script counts the arguments.
        assert guard("scripted", 'grep("one", context=1)') == "script"
        home.call("blind", 'delete("a.txt")')
        assert guard("blind", "diff()") == "deny"
        idle.restart("folder")
        planned = home.undo("blind", dry_run=True)
    assert [each["what"] for each in planned["undone"]] == ["a.txt"]
    assert "early.txt" in planned["left"][0]["what"]
    done = idle.fence("undo", "blind", "--json", status=1)  # Since something is left.
    assert json.loads(done.stdout) == planned | {"dry_run": False}
    assert (top / "a.txt").read_text() == "one\ntwo\n"
    assert "undo" in idle.out("ledger", "--all") and "whole" in idle.out("ledger", "verify")
    follow("docs/guides/undo.md", idle, tmp_path)
