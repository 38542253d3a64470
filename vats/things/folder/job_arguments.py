"""A job's arguments: where one may stand in a command, and what a borrower may give for it.

Each is one whole word, `{NAME}` or `{NAME?}`. No shell sees it, and no program should take it for
an option or find in it a way out of the run's copy.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import takewhile
from pathlib import PurePath

from pydantic import BaseModel, ConfigDict

from vats.errors import Failed
from vats.interfaces import suggest
from vats.rules.patterns import MAX_PATTERN_CHARS, compiled, whole_match

MAX_VALUE_CHARS = 1000
# By a program's name, the options after which it takes a word for code.
_TAKES_CODE = {
    r"(ba|da|z|k|mk|fi|a|t?c)?sh|(python|pypy)[\d.]*": r"-[A-Za-z]*c",
    r"node(js)?|bun|perl[\d.]*|ruby[\d.]*|php[\d.]*": r"-[A-Za-z]*[eEpr]|--eval|--print",
}
_NEVER = {
    r"^[-+@]": "starts with -, + or @, as an option does",
    r"^[\w.-]+\s*[:+?!]*=": "starts like NAME=, which sets a variable",
    r"^[/~]|(^|[/\\])\.\.($|[/\\])": "leads out of the folder; write a path like tests/a.py",
    r"^\s|\s$": "starts or ends with a space",
}


class JobArgument(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    pattern: str = ""  # RE2, for the whole value.
    optional: bool = False
    older_loans: tuple[str, ...] = ()  # Made before the job took it. They gain no power.
    is_added: bool = False  # To a folder that may have had loans which no governor knew of.


def settings_of(words: Sequence[str]) -> list[str]:
    """The VAR=value that a job starts with."""
    return list(takewhile(re.compile(r"[A-Za-z_]\w*=").match, words))


def declared(patterns: Mapping[str, str], words: Sequence[str]) -> dict[str, JobArgument]:
    """Those of `patterns` that stand in this job."""
    found = {}
    for name, pattern in patterns.items():
        marks = _marks(name)
        if any(mark in word for word in words if word not in marks for mark in marks):
            raise Failed(
                f"{marks[0]} has to be a whole word of the command; for a shell, write"
                f" sh -c '... \"$1\"' sh {marks[0]}"
            )
        for at in (at for at, word in enumerate(words) if word in marks):
            if at == len(settings_of(words)) or _takes_code(words[:at]):
                raise Failed(f"{marks[0]} would be run as code; it can only be an argument")
            found[name] = JobArgument(pattern=pattern, optional=marks[0] not in words)
    return found


def require_used(patterns: Mapping[str, str], jobs: Iterable[Sequence[str]]) -> None:
    words = {word for job in jobs for word in job}
    for name, pattern in patterns.items():
        try:
            if len(pattern) > MAX_PATTERN_CHARS:
                raise ValueError(f"it is over {MAX_PATTERN_CHARS:,} characters")
            compiled(pattern, dot_takes_newline=False)
        except ValueError as error:
            raise Failed(f"--job-arg {name}: {error}") from None
        if not any(mark in word for word in words for mark in _marks(name)):
            raise Failed(f"--job-arg {name}: no job has the word {' or '.join(_marks(name))}")


def filled(
    command: Sequence[str],
    arguments: Mapping[str, JobArgument],
    given: object,
    loans: Sequence[str],
    offline: bool = False,
) -> tuple[str, ...]:
    """`loans` are those of the caller's key, and `offline` is whether the first was made so."""
    if not isinstance(given := given or {}, dict):
        raise Failed('args is an object, like {"test": "tests/test_a.py"}')
    for name in given.keys() - arguments.keys():
        hint = suggest(name, arguments) if arguments else "it takes none"
        raise Failed(f"the job has no argument {name[:50]!r}; {hint}")
    values: dict[str, list[str]] = {}
    for name, argument in arguments.items():
        if (value := given.get(name)) not in (None, ""):
            if why := next(_objections(argument, value, loans, offline), ""):
                raise Failed(f"the argument {name} {why}")
            values |= {mark: [str(value)] for mark in _marks(name)}
        elif argument.optional:
            values |= {mark: [] for mark in _marks(name)}
        else:
            raise Failed(f'the job needs the argument {name}; give args={{"{name}": ...}}')
    return tuple(each for word in command for each in values.get(word, [word]))


def _marks(name: str) -> tuple[str, str]:
    return f"{{{name}}}", f"{{{name}?}}"


def _objections(
    argument: JobArgument, value: object, loans: Sequence[str], offline: bool
) -> Iterator[str]:
    if not set(loans).isdisjoint(argument.older_loans):
        yield "is newer than this loan; its owner can lend it with `fence lend --replace`"
    if offline and argument.is_added:
        yield "may be newer than this loan, made offline; `fence lend --replace` renews it"
    if type(value) not in (str, int):
        yield "is text or a whole number"
    if len(text := str(value)) > MAX_VALUE_CHARS or not text.isprintable():
        yield f"is one line of at most {MAX_VALUE_CHARS:,} printable characters"
    yield from (why for shape, why in _NEVER.items() if re.search(shape, text))
    if argument.pattern and not whole_match(argument.pattern, text, dot_takes_newline=False):
        yield f"must match /{argument.pattern}/ as a whole"


def _takes_code(before: Sequence[str]) -> bool:
    """Whether an interpreter among these words would take the next one for its code."""
    last = next((word for word in reversed(before) if word != "--"), "")
    return any(
        re.fullmatch(flag, last) and re.fullmatch(program, PurePath(word).name)
        for program, flag in _TAKES_CODE.items()
        for word in before
    )
