"""`fence asks`, `fence approve` and `fence refuse`."""

import json
from datetime import datetime
from typing import Annotated

import typer

from fence import terminal
from fence.actions import asks as actions
from fence.cli.actions import act, as_command
from fence.cli.inputs import JsonOption
from fence.home.clock import local_now
from vats.rules.times import roughly


def approve(
    id: Annotated[str, typer.Argument(metavar="ID", help="As `fence asks` shows it, whole.")],
    always: Annotated[
        bool, typer.Option("--always", help="From now on, pass the values that it names.")
    ] = False,
) -> None:
    """Let one waiting call go on, once. Every rule checks it again first."""
    ask = act(actions.approve, id, always)
    terminal.note(f"Approved {ask.call}")
    for each in ask.always() if always else ():
        terminal.note(f"From now on: {each}. `fence withdraw` takes that back.")


refuse = as_command(actions.refuse, lambda ask: terminal.note(f"Refused {ask.call}"))


def asks(as_json: JsonOption = False) -> None:
    """Show the calls that wait for your approval, exactly as they would be made."""
    found = act(actions.asks)
    if as_json:
        terminal.result(json.dumps([ask.as_json() for ask in found]))
        return
    if not found:
        terminal.note("No call is waiting.")
    for ask in found:
        left = roughly(datetime.fromisoformat(ask.expires) - local_now())
        terminal.result(f"{ask.id}  {ask.call}", "bold")
        for line in ask.reasons():
            terminal.result(f"          {line}")
        if ask.context:
            terminal.result(f"          that id was last seen as: {ask.context}")
        terminal.result(f"          {left} left; {ask.asker}")
