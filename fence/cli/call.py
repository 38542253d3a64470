"""`fence call`."""

from typing import Annotated

import typer

from fence import terminal
from fence.cli.inputs import KeyArgument, read_key, the_home
from fence.home.reach import home_dialer
from fence.owner.chains import call_chain, check_chain, parse_chain
from vats.errors import CallError
from vats.expressions import exactly
from vats.rpc import loop
from vats.rpc.plain import to_json
from vats.views import AskView, Progress


def call(
    key: KeyArgument,
    chain: Annotated[str, typer.Argument(metavar="CHAIN", help="One call, or several: see below.")],
    check: Annotated[
        bool, typer.Option("--check", help="Only ask the rules: make no call, and spend nothing.")
    ] = False,
) -> None:
    """Send a chain of calls as one pipeline, and print the last result as JSON.

    If a call is refused or fails, the rest are not made, the earlier ones stand, and the failure
    object is printed instead. `fence inspect KEY` lists the methods.

    With --check, each link is judged against the thing as it stands now, since none is made.

    \b
    Examples:
      fence call notes 'read("todo.md")'
      fence call mower 'start().push(cells=2).where()'
    """
    home = the_home()
    links, given = parse_chain(chain), read_key(home, key)

    async def send() -> str:
        async with home_dialer(home) as dialer:
            if check:
                await check_chain(dialer, given, links)
                return to_json({"allowed": True})
            return to_json(await call_chain(dialer, given, links, _say_it_waits, _say_progress))

    try:
        terminal.result(loop.run(send))
    except CallError as error:
        terminal.result(to_json(error.failure()))
        raise


def _say_it_waits(ask: AskView) -> None:
    terminal.note(f"{ask.method}() waits for the owner: fence approve {ask.id}", "yellow")


def _say_progress(report: Progress) -> None:
    total = f" of {report.total:g}" if report.total else ""
    words = f": {exactly(report.message)}" if report.message else ""
    terminal.note(f"Progress {report.progress:g}{total}{words}")
