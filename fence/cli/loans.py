"""`fence loans`, `fence revoke` and `fence inspect`."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Annotated

import typer

from fence import terminal
from fence.actions import loans as actions
from fence.cli.actions import act, as_command
from fence.cli.inputs import JsonOption, KeyArgument, read_key, the_home
from fence.cli.owning import as_owner
from fence.owner import confirming, loan_warnings
from fence.owner.client import Owner
from vats.holder import Description
from vats.views import LoanView


def loans(as_json: JsonOption = False) -> None:
    """Show every loan that the governor has seen, under the one that it was lent from."""

    async def listed(owner: Owner) -> tuple[list[LoanView], list[str]]:
        return (found := await owner.loans()), await confirming.still_suspended(owner, found)

    found, suspended = as_owner(home := the_home(), listed)
    if as_json:
        terminal.result(json.dumps([loan.as_json() for loan in found]))
        return
    if not found:
        terminal.note("Nothing has been lent; `fence lend --help` shows how.")
    under: dict[str, list[LoanView]] = defaultdict(list)
    # Each run leaves a few, which would soon bury the rest.
    of_ended_runs = {each.id for each in found if home.has_run(each.to) and _has_ended(each)}
    for loan in (each for each in found if each.id not in of_ended_runs):
        under[loan.parent or f"/{loan.thing}"].append(loan)
    for thing in [name for name in under if name.startswith("/")]:
        terminal.result(thing[1:], "bold")
        for line, ended in _branches(under, thing, ""):
            terminal.result(line, "dim" if ended else "")
    if of_ended_runs:
        terminal.note("The loans of runs that have ended are left out; --json has them.", "dim")
    for line in suspended:
        terminal.note(line, "yellow")


def _has_ended(loan: LoanView) -> bool:
    """By the closing of the task that it is labelled with. Any holder can choose a label."""
    own = json.dumps({"rule": "task", "task": loan.to})
    return bool(loan.lapsed) and any(rule.json == own for rule in loan.rules)


def _branches(
    under: Mapping[str, list[LoanView]], parent: str, indent: str
) -> Iterator[tuple[str, bool]]:
    for loan in (siblings := under.get(parent, [])):
        last = loan is siblings[-1]
        terms = ", ".join(rule.with_left for rule in loan.rules) or "no further rules"
        line = f"{indent}{'└─' if last else '├─'} {loan.title}: {terms}"
        ended = "revoked" if loan.revoked else loan.lapsed
        ended = f"replaced by {loan.successor[:12]}" if loan.successor else ended
        if loan.suspended:
            line += "  (suspended" + (", not in the backup)" if loan.suspended == "unseen" else ")")
        yield line + (f"  ({ended})" if ended else ""), bool(ended)
        yield from _branches(under, loan.id, indent + ("   " if last else "│  "))


def _say_revoked(done: actions.Revoked) -> None:
    terminal.note(f"Revoked loan {done.loan[:12]}, and all that was lent from it.")
    if done.successor:
        terminal.note(f"Loan {done.successor[:12]} had replaced it, and is not touched.", "yellow")


revoke = as_command(actions.revoke, _say_revoked)


def inspect(
    key: KeyArgument,
    as_json: JsonOption = False,
    as_policy: Annotated[
        bool, typer.Option("--rules", help="Only the rules, as `fence lend --rules` reads them.")
    ] = False,
) -> None:
    """Show a key's methods and types, its rules, and what is left of them. It spends nothing."""
    description = act(actions.inspect, read_key(the_home(), key))
    lines = _as_policy(description) if as_policy else description.lines()
    for line in [json.dumps(description.as_json())] if as_json else lines:
        terminal.result(line)
    for note in () if as_json or as_policy else loan_warnings.about_key(description):
        terminal.note(note, "yellow")


def _as_policy(description: Description) -> Iterator[str]:
    if not description.loans:
        yield "# No rules."
    for loan in description.loans:
        earlier = (
            "" if loan is description.loans[-1] else ", which replacing this key's leaves as it is"
        )
        yield f"# Loan {loan.title}{earlier}"
        yield from (rule.text for rule in loan.rules)
