"""`fence backup`, `fence restore` and `fence confirm`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from fence import terminal
from fence.actions import loans
from fence.backups import restoring, saving
from fence.cli.inputs import read_loan, the_home
from fence.cli.owning import as_owner
from fence.cli.stores import StoreOption, read_url
from fence.cli.updown import announce_port
from fence.drafts import store as draft_store
from fence.home.clock import local_now
from fence.owner import confirming
from fence.owner.client import Owner
from fence.supervisor import daemon
from vats.errors import FenceError, UsageError
from vats.views import TENANT

FileArgument = Annotated[Path, typer.Argument(metavar="FILE")]


def backup(file: FileArgument) -> None:
    """Copy the home into a new, private file, whether the vats are up or down.

    It holds every key and secret, unencrypted. Files of your own that you lent, such as a folder
    or a calendar's .ics, are not in it.
    """
    entries = saving.save(the_home(), file.expanduser(), local_now())
    terminal.note(f"{file} has the home, with {entries} entries of its ledger.")
    terminal.note("It holds every key and secret, unencrypted: keep it as private.", "yellow")
    if drafts := draft_store.names(the_home()):
        terminal.note(
            f"These drafts are not in it; apply them first: {', '.join(drafts)}.", "yellow"
        )


def restore(file: FileArgument, store: StoreOption = None) -> None:
    """Check a backup, put it in an empty home, and start the vats.

    Its keys and scheduled tenants are suspended until `fence confirm`. A home names programs to
    run, so restore only a backup of your own.
    """
    home, url = the_home(), None if store is None else read_url(store)
    restored = restoring.restore(home, file.expanduser(), url, local_now())
    made = terminal.local_time(restored.checkpoint.time)
    terminal.note(f"Restored the home as of {made}; its {restored.checkpoint.seq} entries verify.")
    terminal.note(
        "What was revoked, rotated, stopped or spent after that cannot be known, so its keys and"
        " tenants are suspended. `fence loans` shows them, and `fence confirm` lets them work.",
        "yellow",
    )
    if restored.open_tasks:
        terminal.note(f"These tasks were open, and are: {', '.join(restored.open_tasks)}.")
    try:
        daemon.start_if_down(home, os.environ, terminal.note)
    except FenceError as error:
        raise FenceError(f"the home is restored, but {error}; then run `fence up`") from None
    announce_port(home)


def confirm(
    keys: Annotated[
        list[str] | None,
        typer.Argument(metavar="[KEY|LOAN-ID]...", help="Loans, or owner's keys."),
    ] = None,
    tenant: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="A scheduled tenant.")
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="All that the backup had.")] = False,
) -> None:
    """Let what a restore suspended work again.

    First do again what you did after the backup: `fence revoke`, `fence rotate`, `fence task
    close`, `fence tenants stop`. A loan gets back whatever it spent since.

    What was lent on from a loan is confirmed separately, after it. A loan that the backup never
    saw is listed when its key is first used, and --all leaves it out.
    """
    if not (keys or tenant or everything):
        raise UsageError("name what to confirm, or give --all; `fence loans` shows what waits")
    home = the_home()
    given = [read_loan(home, each) for each in keys or []]

    async def work(owner: Owner) -> None:
        ids = [await confirming.id_of(owner, each) for each in given]
        ids += [TENANT + each.strip() for each in tenant or []]
        count = (await loans.confirm.at("command")(owner, ids, everything))["count"]
        terminal.note(
            f"Confirmed {count}. Counts and budgets stand as they did at the backup."
            if count
            else "None of that was suspended."
        )
        for line in await confirming.still_suspended(owner, await owner.loans()):
            terminal.note(line, "yellow")

    as_owner(home, work)
