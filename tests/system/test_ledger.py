"""The ledgers and homes that earlier and later versions stored."""

import sqlite3
from contextlib import closing

from support.homes import unpack
from support.world import ROOT


def test_an_old_ledger_is_read_and_verified_before_any_upgrade(idle):
    unpack("format-1", idle)
    assert [e["method"] for e in idle.ledger()] == ["start", "push", "push"]
    assert "whole" in idle.out("ledger", "verify")
    with closing(sqlite3.connect(idle.home.store)) as db:
        assert db.execute("PRAGMA user_version").fetchone() == (1,)


def test_a_home_of_format_3_opens_whole_with_its_last_calls_not_yet_filed(idle):
    unpack("format-3", idle)
    for _ in ("down", "up"):
        assert [(e["method"], e["outcome"]) for e in idle.ledger()] == [
            ("start", "ok"),
            ("push", "ok"),
            ("push", None),
        ]
        assert "whole: 8 entries" in idle.out("ledger", "verify")
        idle.fence("up", "--detach")
    assert "3 of 5 calls left" in idle.out("inspect", "fenced")
    assert idle.json("call", "fenced", "push().push()", status=3)["guard"] == "within"
    assert "whole" in idle.out("ledger", "verify")


def test_an_old_ledger_of_format_2_is_read_before_any_upgrade(idle):
    unpack("format-2", idle)
    assert len(idle.ledger("--task", "T-1")) == 2
    assert "whole" in idle.out("ledger", "verify", ROOT / "tests/homes/format-2.checkpoint")


def test_a_home_of_format_2_opens_whole(idle):
    unpack("format-2", idle)
    idle.fence("up", "--detach")
    assert [(e["method"], e["verdict"]) for e in idle.ledger("--task", "T-1")] == [
        ("add", "allowed"),
        ("add", "refused"),
    ]
    assert "3 of 5 calls left" in idle.out("inspect", "replaced")
    assert idle.json("call", "revoked", "where()", status=3)["guard"] == "key"
    week = 'events("2027-01-04", "2027-01-11")'
    assert [event["title"] for event in idle.json("call", "work", week)] == ["Dentist"]
    assert idle.json("call", "helper", week, status=3)["guard"] == "task"
    assert "whole" in idle.out("ledger", "verify", ROOT / "tests/homes/format-2.checkpoint")


def test_a_home_of_format_1_opens_whole(idle):
    unpack("format-1", idle)
    idle.fence("up", "--detach")
    assert [(e["method"], e["verdict"]) for e in idle.ledger()] == [
        ("start", "allowed"),
        ("push", "allowed"),
        ("push", "refused"),
    ]
    assert "3 of 5 calls left" in idle.out("inspect", "fenced")
    assert idle.json("call", "fenced", "push().push()", status=3)["guard"] == "within"
    assert idle.json("call", "revoked", "where()", status=3)["guard"] == "key"
    assert len(idle.json("call", "yard", "cells()")) == 4
    assert "whole" in idle.out("ledger", "verify")


def test_a_home_from_a_later_version_is_left_alone(idle):
    (idle.home.path / "format").write_text("2\n")
    assert "upgrade Good Fences" in idle.fence("up", "--detach", status=1).stderr
