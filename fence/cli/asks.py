"""`fence asks`, `fence approve` and `fence refuse`."""

import json
from datetime import datetime

from fence import terminal
from fence.actions import asks as actions
from fence.cli.actions import act, as_command
from fence.cli.inputs import JsonOption
from fence.home.clock import local_now
from vats.rules.times import roughly

approve = as_command(actions.approve, lambda ask: terminal.note(f"Approved {ask.call}"))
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
