"""`fence suggest`, `--careful` and `--dry-run`, at the command line and in Python."""

import json

import pytest
from support.guides import follow

import fence


def test_the_guide_runs_and_python_has_the_same(world, tmp_path):
    follow("docs/guides/suggest.md", world, tmp_path)
    with fence.open(world.home.path) as home:
        assert home.suggest("office") == world.out("suggest", "office").rstrip() + "\n"
        entries = len(home.ledger(all=True))
        shown = home.dry_run("office", "task(trip)", careful=True, against="aide")
        assert [each["would"] for each in shown["calls"]] == ["allows"]  # By the brief.
        done = world.fence("lend", "office", "--careful", "--dry-run", "--json", "--as", "none")
        assert "no brief" in done.stderr and json.loads(done.stdout)["calls"] is None
        assert "does not reach" not in done.stderr  # Its `allow` says what else may be called.
        assert len(home.ledger(all=True)) == entries and "none" not in world.home.keyring

        # It takes the task from the key, and needs no key that still works for a record.
        assert "brief=true" in home.suggest("aide")
        home.revoke("aide")
        again = home.lend("office", home.suggest(record="aide"))
        home.call(again, "send_mail", "bob@example.com", "Other words.")
        with pytest.raises(fence.Refused, match="to must be"):
            home.call(again, "send_mail", "ann@example.com", "Other words.")

        for mistake, said in [
            (lambda: home.dry_run("office", "deny(sned_mail)"), "did you mean send_mail"),
            (lambda: home.dry_run("office", "came_from(to, brief=true)"), "needs one"),
            (lambda: home.dry_run("mower", against="aide"), "another thing"),
            (lambda: home.suggest(), "give a KEY"),
            (lambda: home.suggest("office", task=""), "task"),
        ]:
            with pytest.raises(fence.UsageError, match=said):
                mistake()


def test_a_careful_loan_of_a_folder_hides_secrets_and_its_record_keeps_them_hidden(world, tmp_path):
    (tmp_path / ".env").write_text("KEY=1")
    world.fence("new", "folder", "shop", tmp_path)
    world.fence("lend", "shop", "-r", "max_calls(9)", "--as", "coder")
    world.fence("lend", "--replace", "coder", "--careful")
    with fence.open(world.home.path) as home:
        for parent in ["coder", "shop"]:
            rules = home.suggest(parent) if parent == "coder" else home.suggest(record="coder")
            home.call(key := home.lend(parent, rules), "write", "a.txt", "one")
            assert home.call(key, "list")["paths"] == ["a.txt"]
            (tmp_path / "a.txt").unlink()
