"""The command line's door to the owner's actions."""

import json
from collections.abc import Callable, Sequence
from typing import Annotated

import typer

from fence import actions, terminal
from fence.actions import Action, Inputs, Result
from fence.cli import declared
from fence.cli.inputs import JsonOption, read_key, read_loan, the_home
from fence.cli.owning import as_owner
from vats.keys.webkey import Webkey

_READERS: dict[object, Callable[..., object]] = {
    Webkey: read_key,
    Webkey | str: read_loan,
}


def act(action: Action[Inputs, Result], /, *args: Inputs.args, **named: Inputs.kwargs) -> Result:
    return as_owner(the_home(), lambda owner: action.at("command")(owner, *args, **named))


def as_command(
    action: Action[..., Result], show: Callable[[Result], None] | None = None
) -> Callable[..., None]:
    """An input is an argument or, if it has a default, an option. Without `show`, the command
    prints the result's `lines()`, or its JSON if it has none or is given --json. It exits with 1
    if the result `is_incomplete`."""
    parameters = []
    for each, help_ in action.inputs():
        flag = f"--{each.name.replace('_', '-')}"
        spelt = (
            typer.Argument(metavar=help_.placeholder, help=help_.text)
            if each.default is each.empty or help_.is_argument
            else typer.Option(flag, metavar=help_.placeholder, help=help_.text)
        )
        type_ = str if each.annotation in _READERS else each.annotation
        type_ = list[str] if type_ == Sequence[str] else type_
        parameters.append(each.replace(annotation=Annotated[type_, spelt]))
    if show is None:
        parameters.append(declared.parameter("as_json", JsonOption, False))

    def run(as_json: bool = False, **given: object) -> None:
        for each, _ in action.inputs():
            if read := _READERS.get(each.annotation):
                given[each.name] = read(the_home(), given[each.name])
        result = act(action, **given)
        if show is not None:
            show(result)
        elif hasattr(result, "lines") and not as_json:
            for line in result.lines():
                terminal.result(line)
        else:
            terminal.result(json.dumps(actions.as_json(result)))
        if getattr(result, "is_incomplete", False):
            raise typer.Exit(1)

    return declared.command(run, parameters, action.doc)
