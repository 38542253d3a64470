"""Each quick path gives just what the long way would."""

import json

import pytest
import trio
import trio.testing
from hypothesis import given, settings
from hypothesis import strategies as st

from vats.errors import UsageError
from vats.keys import identifiers
from vats.keys.macaroon import Macaroon
from vats.ledger.entries import Changes, Entry, StoreError
from vats.ledger.ledger import Ledger
from vats.ledger.sqlite import SqliteStore
from vats.rpc import schemas
from vats.rpc.capability import check_args
from vats.rpc.plain import jsonable, to_json
from vats.tasks import Turn, Turns, background

TOKEN = Macaroon.mint(bytes(32), identifiers.THING + b"0123456789abcdef").token()
PIECES = st.sampled_from([TOKEN, f"capnp://insecure@/tmp/s/{TOKEN}", "capnp://x@y", "\n", '"', "é"])
TEXTS = st.lists(PIECES | st.text(max_size=3), max_size=3).map("".join)
VALUES = st.recursive(
    TEXTS | TEXTS.map(str.encode) | st.floats() | st.integers() | st.booleans() | st.none(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXTS, inner, max_size=3),
    max_leaves=5,
)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(VALUES)
def test_json_is_the_same_whether_or_not_it_was_searched_string_by_string(value):
    assert to_json(value) == json.dumps(jsonable(value))
    assert TOKEN not in to_json(value)


@pytest.mark.parametrize(
    ("loans", "error"), [(["a", 1], "must be text"), (["a", "\ud800"], "not valid Unicode")]
)
def test_a_bad_item_in_a_list_of_text_is_named(loans, error):
    journal = schemas.builtin("Journal")
    with pytest.raises(UsageError, match=f"an item of loans in write.. .*{error}"):
        check_args(journal, journal.method("write"), {"loans": loans})


async def test_turns_that_are_given_back_early_are_not_given_back_again():
    turn, order = Turn(), []

    async def hold(name):
        await turn.take()
        order.append(name)

    async with background() as nursery:
        with Turns() as turns:
            await turns.take(turn)
            for name in ("second", "third"):
                nursery.start_soon(hold, name)
                await trio.testing.wait_all_tasks_blocked()
            turns.give_back()
        await trio.testing.wait_all_tasks_blocked()
        assert order == ["second"]


async def test_an_outcome_that_a_lone_call_fails_to_write_is_still_owed(tmp_path):
    ledger = Ledger(lambda: SqliteStore(tmp_path / "ledger.sqlite", create=True))
    async with background() as nursery:
        nursery.start_soon(ledger.keep_writing)
        await trio.testing.wait_all_tasks_blocked()
        ledger._writer._db.execute("PRAGMA query_only = ON")
        changes = Changes().add(Entry("outcome", "2027-01-01T00:00:00Z", "id", "mower"), "{}")
        owed = ledger.insist(changes, alone=True)
        await ledger.write_now()
        with pytest.raises(StoreError):
            await owed.written()
        ledger._writer._db.execute("PRAGMA query_only = OFF")
        with trio.fail_after(30):
            await ledger.grown_past(0)
