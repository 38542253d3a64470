"""`fence ledger` and `fence receipt`."""

import json
from contextlib import closing, suppress
from datetime import datetime
from typing import Annotated

import trio
import typer

from fence import terminal
from fence.cli.inputs import JsonOption, LoanArgument, read_loan, the_home
from fence.cli.main import new_app
from fence.cli.owning import as_owner
from fence.home import Home
from fence.owner import Owner
from vats.errors import Disconnected, FenceError
from vats.ledger import entries
from vats.ledger.sqlite import SqliteStore
from vats.receipts import spell_args
from vats.views import EntryView

_POLL_SECONDS = 0.1

ledger = new_app("Show every call that the governor has heard, oldest first, with its outcome.")


@ledger.callback(invoke_without_command=True)
def show(
    context: typer.Context,
    as_json: Annotated[bool, typer.Option("--json", help="Print a line of JSON for each.")] = False,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until Ctrl-C.")] = False,
    all_kinds: Annotated[
        bool, typer.Option("--all", help="Also outcomes, loans, revocations and new things.")
    ] = False,
) -> None:
    if context.invoked_subcommand is not None:
        return
    home, since = the_home(), 0

    def print_entry(entry: EntryView) -> None:
        nonlocal since
        since = entry.seq
        terminal.result(json.dumps(entry.as_json()) if as_json else _line(entry))

    async def catch_up(owner: Owner) -> None:
        async for page in owner.ledger(since, all_kinds=all_kinds):
            for entry in page:
                if follow and entry.is_running:
                    return  # A line cannot be taken back, so it waits for its outcome.
                print_entry(entry)

    async def keep_up(owner: Owner) -> None:
        await owner.counts()  # Says so if the vats are down.
        while True:
            with suppress(Disconnected):  # The governor is restarting.
                await catch_up(owner)
            await trio.sleep(_POLL_SECONDS)

    if follow or home.is_up():
        as_owner(home, keep_up if follow else catch_up)
        return
    with closing(_store(home)) as store:
        while page := store.page(entries.Query(since, all_kinds=all_kinds), store.head()[0]):
            for entry in page:
                print_entry(entry)


def _line(entry: EntryView) -> str:
    when = datetime.fromisoformat(entry.time).astimezone().strftime("%Y-%m-%d %H:%M:%S")
    who = " ".join(filter(None, [entry.loan[:12] or "owner", entry.to]))
    if entry.kind != "call":
        what = f"{entry.kind} {entry.thing} {entry.outcome}".rstrip()
        return f"{entry.seq:>5}  {when}  {who}  [{what}]"
    ending = entry.outcome or (f"refused by {entry.rule}" if entry.rule else "running")
    call = f"{entry.thing}.{entry.method}({spell_args(entry.args)})"
    return f"{entry.seq:>5}  {when}  {who}  {call}  {ending}{entry.error and ': '}{entry.error}"


def _store(home: Home) -> SqliteStore:
    if not home.store.exists():
        raise FenceError("there is no ledger yet; `fence up` starts one")
    return SqliteStore(home.store)


@ledger.command()
def verify() -> None:
    """Check that no entry or body was changed, removed or moved.

    It reads the store itself, and takes no vat's word. It cannot tell that the newest entries were
    cut off: to catch that, keep the hash that it prints somewhere else.
    """
    with closing(_store(the_home())) as store:
        count, head = entries.verify(store.chain())
    terminal.result(f"The ledger is whole: {count} entries, ending in {head}")


def receipt(loan: LoanArgument, as_json: JsonOption = False) -> None:
    """Sum up a loan and all that was lent from it: changes made, reads, and refusals by rule."""
    home = the_home()
    given = read_loan(home, loan)
    summed = as_owner(home, lambda owner: owner.receipt(given))
    for line in [json.dumps(summed.as_json())] if as_json else summed.lines():
        terminal.result(line)
