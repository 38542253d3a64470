"""`fence run` and `fence chat`."""

import json
import sys
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import suppress
from typing import Annotated, TypeVar

import trio
import typer

from fence import terminal
from fence.cli.inputs import read_key, read_text, the_home
from fence.home import Home
from fence.reach import reaching
from fence.signals import interrupted_gently
from fence.talk import Talk
from fence.transcript import Transcript
from harness import events
from harness.events import Emit, Event, Output, Reply
from harness.messages import Lent, Message, require_name
from vats.errors import Failed, UsageError
from vats.rpc import loop

T = TypeVar("T")

ThingOption = Annotated[
    list[str] | None,
    typer.Option(
        "--thing", "-t", metavar="NAME=KEY", help="Hand over a thing. A petname alone will do."
    ),
]


def _things(home: Home, given: Sequence[str], abouts: Sequence[str] = ()) -> tuple[Lent, ...]:
    about = dict(each.partition("=")[::2] for each in abouts)
    things: dict[str, Lent] = {}
    for each in given:
        name, equals, key = each.partition("=")
        require_name(name := name.strip())
        if name in things:
            raise UsageError(f"two things are named {name}")
        things[name] = Lent(name, read_key(home, key if equals else name), about.pop(name, ""))
    if about:
        raise UsageError("--about takes NAME=TEXT, with the name of a --thing")
    return tuple(things.values())


def _talk(home: Home, business: Callable[[Talk], Awaitable[T]]) -> T:
    async def connected() -> T:
        async with reaching(home) as dialer:
            return await business(Talk(home, dialer))

    return loop.run(connected)


def run(
    file: Annotated[
        str, typer.Argument(metavar="FILE", help="Python code, or - for standard input.")
    ],
    thing: ThingOption = None,
) -> None:
    """Run a tenant: Python in the sandbox, holding nothing but its things, as global names.

    Its output is printed, and then the value of its last expression, if that is data, as JSON.

    \b
    Example:
      echo 'mower.start().push(3).where()' | fence run --thing mower=loan -
    """
    home = the_home()
    things = _things(home, thing or [])
    code = read_text(file)

    def show(event: Event) -> None:
        if isinstance(event, Output):
            terminal.write(sys.stdout, event.text)

    ending = _talk(home, lambda talk: talk.run(code, things, show))
    if ending.error:
        terminal.note(f"fence: {ending.error}")
        raise typer.Exit(3 if ending.failure and "guard" in ending.failure else 1)
    is_thing = isinstance(ending.result, dict) and list(ending.result) == ["interface"]
    if ending.result is not None and not is_thing:
        terminal.result(json.dumps(ending.result))


def chat(
    message: Annotated[
        str | None, typer.Argument(metavar="[MESSAGE]", help="Without one, hold a conversation.")
    ] = None,
    thing: ThingOption = None,
    about: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=TEXT", help="Describe a thing, in place of its schema."),
    ] = None,
    steps: Annotated[
        int, typer.Option(min=1, max=255, metavar="N", help="Most model replies in a turn.")
    ] = 8,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print each event as a line of JSON.")
    ] = False,
) -> None:
    """Talk to the neighbor. It acts by writing tenants, and never sees a key.

    Its words go to standard output. What its tenants did, and the receipt from the ledger, go to
    standard error. Ctrl-C stops the turn and its tenants; Ctrl-D ends a conversation.

    \b
    Example:
      fence chat --thing mower=loan 'Start the mower and push it 15 cells.'
    """
    home = the_home()
    things = _things(home, thing or [], about or [])
    history: list[Message] = []
    for text in _lines() if message is None else [message]:
        if not text.strip():
            raise UsageError("the message is empty")
        history.append(Message("user", text, () if history else things))
        try:
            _turn(home, history, steps, as_json)
        except (KeyboardInterrupt, Failed) as error:
            if message is not None or not sys.stdin.isatty():
                raise
            if isinstance(error, Failed):
                terminal.note(f"fence: {error}")


def _turn(home: Home, history: list[Message], steps: int, as_json: bool) -> None:
    """What was done joins the history, even if the turn then fails or is stopped."""
    transcript, stop = Transcript(), trio.Event()
    show: Emit = (lambda event: terminal.result(events.to_json(event))) if as_json else transcript

    def hear(event: Event) -> None:
        if isinstance(event, Reply):
            history.extend(Message(each["role"], each["content"]) for each in event.messages)
        show(event)

    async def take(talk: Talk) -> None:
        async with interrupted_gently(stop):
            await talk.chat(history, hear, steps, stop=stop)

    try:
        _talk(home, take)
    finally:
        transcript.end_line()
    if stop.is_set():
        raise KeyboardInterrupt


def _lines() -> Iterator[str]:
    if prompt := "you> " if sys.stdin.isatty() else "":
        import readline  # noqa: F401  Importing it is what gives input() editing and history.
    with suppress(EOFError):
        while True:
            if line := input(prompt).strip("\ufeff \t\r"):
                yield line
