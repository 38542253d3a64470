"""`fence suggest`."""

import json
from typing import Annotated

import typer

from fence import terminal
from fence.actions import policies
from fence.cli.actions import act
from fence.cli.inputs import KEY_HELP, JsonOption, read_key, read_loan, the_home


def suggest(
    key: Annotated[str | None, typer.Argument(metavar="[KEY]", help=KEY_HELP)] = None,
    task: Annotated[
        str | None,
        typer.Option("--task", metavar="NAME", help="For this task: what its brief names passes."),
    ] = None,
    record: Annotated[
        str | None,
        typer.Option("--from", metavar="LOAN", help="Go by what this loan or run did instead."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Print a starting policy for KEY, from its schema alone, to edit and give to --rules.

    Reading is free. A recipient or a link comes from the task's brief or your own records, or else
    asks. What destroys, spends or is not understood asks. With --from, it prints the narrowest
    policy that admits what that loan did.

    \b
    Examples:
      fence suggest mail --task trip > mail.rules
      fence suggest --from helper > helper.rules
    """
    home = the_home()
    loan = None if record is None else read_loan(home, record)
    made = act(policies.suggest, None if key is None else read_key(home, key), task, loan)
    terminal.results([json.dumps(made.as_json())] if as_json else made.lines())
