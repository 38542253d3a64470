"""What the owner asked of a run, and the checks on it that need no vat."""

import os
import re
import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from vats.credentials import Secrets
from vats.errors import UsageError
from vats.keychain import KeychainError
from vats.keys.redact import redact
from vats.keys.webkey import Webkey


@dataclass(frozen=True)
class Request:
    command: tuple[str, ...]
    cwd: Path
    environment: Mapping[str, str] = field(repr=False)  # The owner's.
    name: str | None = None
    folder: Webkey | None = None  # Without one, it is that of the name's draft, or else `cwd`.
    no_folder: bool = False
    things: Mapping[str, Webkey] = field(default_factory=dict)
    hosts: tuple[str, ...] = ()
    read: tuple[Path, ...] = ()
    write: tuple[Path, ...] = ()
    variables: Mapping[str, str] = field(default_factory=dict, repr=False)
    until: datetime | None = None
    apply: bool = False
    brief: str | None = None
    ask: bool = False  # About a host that was not lent.


def read_variables(given: Sequence[str], environment: Mapping[str, str]) -> dict[str, str]:
    """Each is NAME=VALUE, or a NAME alone for the owner's value."""
    variables = {}
    for each in given:
        name, equals, value = each.partition("=")
        if not re.fullmatch(r"[A-Za-z_]\w*", name := name.strip(), re.ASCII):
            raise UsageError("--env takes NAME or NAME=VALUE, such as DEBUG=1")
        if not equals and name not in environment:
            raise UsageError(f"--env {name}: you have no such variable; give {name}=VALUE")
        variables[name] = value if equals else environment[name]
    return variables


def read_paths(flag: str, given: Sequence[str], fences_home: Path) -> tuple[Path, ...]:
    paths = []
    for each in given:
        path = Path(os.path.realpath(os.path.expanduser(each.strip())))  # noqa: PTH111
        if not each.strip() or not path.exists():
            raise UsageError(f"{flag}: there is no {each.strip() or 'path'}")
        if path.is_relative_to(fences_home):
            raise UsageError(f"{flag}: {path} is in the fence's own home, which no program sees")
        paths.append(path)
    return tuple(dict.fromkeys(paths))


def read_until(period: str) -> datetime:
    from fence.home.clock import local_now
    from vats.rules.times import parse_instant

    try:
        until = parse_instant(period, now := local_now())
    except ValueError as error:
        raise UsageError(f"--for: {error}") from None
    if until <= now:
        raise UsageError("--for: that time has passed")
    return until


def require_program(request: Request) -> None:
    """One that is given by its path may be in the draft alone, so the jail looks for that."""
    name, path = request.command[0], request.environment.get("PATH", os.defpath)
    if "/" not in name and name != "fence" and not shutil.which(name, path=path):
        raise UsageError(f"there is no program {name!r:.80} on your PATH")


def require_no_secret(request: Request, secrets: Secrets, warn: Callable[[str], None]) -> None:
    """Of all that the owner typed, these are what goes into the jail."""
    typed = {f"--env {name}": value for name, value in request.variables.items()}
    for where, text in (typed | {"the command": " ".join(request.command)}).items():
        if redact(text) != text:
            raise UsageError(f"{where} has a key in it; lend that with --thing NAME=KEY")
        try:
            name = secrets.first_in(text)
        except KeychainError as error:
            if where in typed:  # Its value may be one that the owner never saw.
                raise KeychainError(f"{where} may have a secret in it; {error}") from None
            warn("The command was not checked for your secrets, as the OS keychain gave no key.")
            return
        if name:
            raise UsageError(
                f"{where} has the secret {name} in it, which no program sees;"
                " the proxy adds it to the requests of an http thing that is lent"
            )


def require_project(folder: Path, environment: Mapping[str, str]) -> None:
    """For the folder that is lent only because the owner happens to be in it."""
    if Path(os.path.realpath(environment.get("HOME") or "/")).is_relative_to(folder):
        raise UsageError(
            f"a draft of {folder} would have all your files in it;"
            " go to a project's folder, or give --no-folder"
        )


def require_outside(write: Sequence[Path], folder: Path) -> None:
    for path in write:
        if path.is_relative_to(folder) or folder.is_relative_to(path):
            raise UsageError(
                f"--allow-write {path} would be a way round the draft of {folder};"
                " --apply applies a draft unread, and --no-folder does without one"
            )
