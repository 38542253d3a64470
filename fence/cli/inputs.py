"""What commands are given: the home, keys and files."""

import os
from collections.abc import Sequence
from typing import Annotated

import typer

from fence.home import Home
from fence.home.keyring import is_petname
from fence.home.network import with_local_address
from harness.messages import Lent, require_name
from vats.errors import UsageError
from vats.keys.webkey import SCHEME, Webkey
from vats.text_files import MAX_INPUT_BYTES as MAX_INPUT_BYTES
from vats.text_files import read_text as read_text

KEY_HELP = "A petname, @file, - for standard input, or the key."
KeyArgument = Annotated[str, typer.Argument(metavar="KEY", help=KEY_HELP)]
LoanArgument = Annotated[
    str, typer.Argument(metavar="KEY|LOAN-ID", help="A key, or the start of its loan's id.")
]
ThingOption = Annotated[
    list[str] | None,
    typer.Option(
        "--thing", "-t", metavar="NAME=KEY", help="Hand over a thing. A petname alone will do."
    ),
]
ListenOption = Annotated[
    str | None,
    typer.Option(
        metavar="HOST:PORT", help="Also serve TLS there, for keys that work from other machines."
    ),
]
AdvertiseOption = Annotated[
    str | None,
    typer.Option(metavar="NAME[:PORT]", help="The address in those keys, if it is another."),
]
CodeOption = Annotated[
    bool, typer.Option("--code", help="Offer one tool, run_code, which runs a tenant.")
]
OwnerOption = Annotated[bool, typer.Option("--owner", help="Serve a key that has no rules.")]
BriefOption = Annotated[
    str | None,
    typer.Option(
        "--brief",
        metavar="TEXT",
        help="What you want done: brief=true trusts its values.",
    ),
]
BriefFileOption = Annotated[
    str | None,
    typer.Option("--brief-file", metavar="FILE", help="The same from a file, or - for stdin."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def the_home() -> Home:
    return Home.from_environment(os.environ)


def read_key(home: Home, given: str) -> Webkey:
    given = given.strip()
    if given == "-" or given.startswith("@"):
        return with_local_address(home, Webkey.parse(read_text(given.removeprefix("@"))))
    if is_petname(given):
        return home.keyring.get(given)
    if SCHEME not in given:
        raise UsageError(f"a KEY is a petname, @file, -, or a webkey, which starts with {SCHEME}")
    return with_local_address(home, Webkey.parse(given))


def read_loan(home: Home, given: str) -> Webkey | str:
    """A key, or else a run's name or a prefix of a loan's id."""
    return home.as_run_or_id(given) or read_key(home, given)


def read_brief(text: str | None, file: str | None) -> str | None:
    if text is not None and file is not None:
        raise UsageError("give --brief or --brief-file, and not both")
    file = "-" if text == "-" else file
    return text if file is None else read_text(file)


def read_things(home: Home, given: Sequence[str], abouts: Sequence[str] = ()) -> tuple[Lent, ...]:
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
