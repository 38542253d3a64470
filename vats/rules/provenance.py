"""The rule about where an argument's value came from."""

import hashlib
import re
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Annotated, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from vats.errors import UsageError
from vats.expressions import exactly
from vats.interfaces import Enum, Interface, Json, Method, Scalar, Struct, Type, Values
from vats.rules.arguments import Number, Pattern, checked_pattern
from vats.rules.briefs import written_in
from vats.rules.hide import Hide
from vats.rules.patterns import whole_match
from vats.rules.plain_values import is_plain, leaves, letters, unescaped
from vats.rules.reaching import acted_on, declaring, reached, type_at, unchecked
from vats.rules.rule import (
    Against,
    Call,
    Doubt,
    Name,
    Names,
    State,
    ValueRule,
    is_own,
    listing,
    matches,
    require_methods,
)
from vats.rules.spellings import climbs, spellings, with_whole_query

REMEMBERED = 1000
_SHORTEST_ECHO = 4  # Of one word in a text. A search for "top 5" may well find the id 5.
_WORD = re.compile(r"""[^\s"'<>()\[\]{},;]+""")


class Sourced(ValueRule):
    """A rule that holds an argument to what some methods have given, or the owner has written."""

    positional = ("arg", "*methods")
    settles = True
    reads_any_argument = False

    arg: Name = Field(description="Its name; a dotted name reaches inside.")
    methods: Annotated[tuple[Name, ...], Field(max_length=256)] = Field(
        default=(),
        description='Methods whose results count; "THING.method" for any other.',
    )
    brief: bool = Field(default=False, description="If true, so does the task's brief.")
    fields: Names | None = Field(
        default=None, description="Only these fields of them; a.b is b only where it is inside a."
    )
    if_arg: Name | None = Field(
        default=None, description="In those that declare this argument, it has to fit if_matches."
    )
    if_matches: Pattern | None = Field(
        default=None, description="An RE2 pattern for its whole text. Other calls grant nothing."
    )

    @field_validator("if_matches")
    @classmethod
    def _compiles(cls, pattern: str | None, info: ValidationInfo) -> str | None:
        return checked_pattern(pattern, info)

    @model_validator(mode="after")
    def _condition_is_whole(self) -> Self:
        if (self.if_arg is None) != (self.if_matches is None):
            raise ValueError("give if_arg and if_matches together")
        if not self.methods and (self.fields or self.if_arg):
            raise ValueError("fields and if_arg are about methods, so name some")
        return self

    def task_sources(self, thing: Interface) -> tuple[str, ...]:
        return tuple(name for name in self.methods if not is_own(name, thing))

    def reads_task(self, thing: Interface) -> bool:
        return self.brief or super().reads_task(thing)

    def covers(self, method: Method) -> bool:
        return self._holds(method) or matches(self.methods, method)

    def bind(self, thing: Interface) -> None:
        super().bind(thing)
        own = tuple(name for name in self.methods if is_own(name, thing))
        require_methods(own, thing)
        held = list(filter(self._holds, thing.reachable_methods()))
        for method, type_ in declaring(held, self.arg, insist=bool(self.on)).items():
            if (misfit := self._misfit(type_)) is not None:
                raise UsageError(f"{self.arg} in {method.name}() is not {misfit}")
        if own == self.methods:  # Or else the governor, which knows the other things, does this.
            self.bind_sources([(thing, own)])

    def bind_sources(self, sources: Sequence[tuple[Interface, tuple[str, ...]]]) -> None:
        """Raise UsageError unless `fields` and `if_arg` fit these methods of these things."""
        for name in self.fields or ():
            errors = []
            for thing, names in sources:
                try:
                    Hide(fields=(name,), on=names).bind(thing)  # They are named alike.
                except UsageError as error:
                    errors.append(error)
            if len(errors) == len(sources):
                raise errors[0]
        if self.if_arg:
            methods = [
                m for t, names in sources for m in t.reachable_methods() if matches(names, m)
            ]
            for method, type_ in declaring(methods, self.if_arg, insist=True).items():
                if type_ not in (Scalar("text"), Json()) and not isinstance(type_, Enum):
                    raise UsageError(f"{self.if_arg} in {method.name}() is not text")

    def arguments(self, method: Method) -> tuple[str, ...]:
        condition = (self.if_arg,) if self.if_arg and matches(self.methods, method) else ()
        return (self.arg, *condition) if self._holds(method) else condition

    def reads_answer(self, method: Method) -> bool:
        return matches(self.methods, method)

    def reads_of_body(self, method: Method) -> tuple[str, ...]:
        """All of a source's, since what that only echoes grants nothing."""
        return ("body",) if self.reads_answer(method) else super().reads_of_body(method)

    def doubts(self, thing: Interface, base: str) -> Iterator[Doubt]:
        if self._passes_left_out():
            yield from unchecked(list(filter(self._holds, self.covered(thing))), self.arg)

    def learn(self, method: Method, args: Values, results: Values, state: State) -> None:
        if not matches(self.methods, method) or not self._is_trusted(method, args):
            return
        echoes = set() if self.fields else set(map(letters, self._echoes(args)))
        fresh: dict[str, None] = {}
        for value in self._values(method.results, results):
            if not echoes or letters(value) not in echoes:
                fresh[mark(value)] = None
            if len(fresh) == REMEMBERED:
                break
        if fresh:
            state["seen"] = list(fresh | dict.fromkeys(state.get("seen", ())))[:REMEMBERED]

    @abstractmethod
    def _misfit(self, type_: Type) -> str | None:
        """What the argument would have to be, if this type will not do."""

    @abstractmethod
    def _granted_by(self, value: object) -> Iterator[object]:
        """What is remembered of one plain value in a result."""

    @abstractmethod
    def _passes_left_out(self) -> bool: ...

    def _echoes(self, args: Values) -> Iterator[object]:
        """All that the caller said, and that the thing may only be giving back."""
        pending = list(args.values())
        for value in pending:  # It grows as we go.
            if isinstance(value, dict | list):
                pending += [*value, *value.values()] if isinstance(value, dict) else value
            elif isinstance(value, str):
                text = unescaped(value)
                yield from (text, *self._granted_by(text))
                yield from (word for word in _WORD.findall(text) if len(word) >= _SHORTEST_ECHO)
            elif value and is_plain(value):
                yield value

    def _holds(self, method: Method) -> bool:
        """Whether its argument is checked. A source is covered even if not, to be learnt from."""
        return super().covers(method)

    def _held(self, call: Call) -> list[object]:
        values = reached(call, self.arg, insist=bool(self.on)) if self._holds(call.method) else []
        return [with_whole_query(call, self.arg, each) for each in values]

    def _is_trusted(self, method: Method, args: Values) -> bool:
        if self.if_arg is None or self.if_matches is None:
            return True
        if type_at(method, self.if_arg) is None and not method.params.rest:
            return True
        return all(
            isinstance(each, str)
            and not climbs(each)
            and whole_match(self.if_matches, each, dot_takes_newline=False)
            for each in acted_on(method, args, self.if_arg)
        )

    def _values(self, shape: Struct, values: Values) -> Iterator[object]:
        fields = [f".{name}" for name in self.fields or ()]
        for path, value in leaves(shape, values):
            if not fields or path.endswith(tuple(fields)):
                yield from self._granted_by(value)

    def _known(self, call: Call, state: State) -> set[str]:
        return {*state.get("seen", ()), *(call.task.given if call.task else ())}

    def _sources(self) -> list[str]:
        field = f" as {listing(self.fields, 'or')}" if self.fields else ""
        when = f" (where {self.if_arg} matched /{self.if_matches}/)" if self.if_arg else ""
        briefed = ["the owner wrote in the task's brief"] if self.brief else []
        if not self.methods:
            return briefed
        return [f"{listing(self.methods, 'or')} has given you{field}{when}", *briefed]


class CameFrom(Sourced):
    """An argument has to be a value that one of these methods gave, earlier under this loan.

    Every item of a list has to. Values count whole and exactly, at any depth, inside JSON too, and
    as the borrower saw them: a hidden field, a failure, a look and a blank or zero grant nothing.
    Without `fields`, nor does what a call only echoes of its own arguments, in any
    letter case. Name fields that a stranger cannot write. It remembers 1,000 values: the first of
    the latest results. The loan takes one call at a time. The brief, and another thing's methods,
    need a loan that the owner has made under a `task`.
    """

    name = "came_from"
    examples = (
        "came_from(to, contacts, fields=[email], on=[send])",
        'came_from(url, inbox, words=true, or_=["example.com"])',
        'came_from(to, read, words=true, if_arg=path, if_matches="staff/[a-z]+[.]txt")',
        "came_from(to, contacts, brief=true)",
        'came_from(url, "mail.read")',
    )

    words: bool = Field(default=False, description="If true, each word of a text counts too.")
    or_: Annotated[tuple[str | Number, ...], Field(min_length=1, max_length=1000)] | None = Field(
        default=None, description='Values that it may have anyway. With "", it may be left out.'
    )

    @model_validator(mode="after")
    def _has_a_source(self) -> Self:
        if not (self.methods or self.brief):
            raise ValueError("it needs methods to come from, or brief=true")
        return self

    def prose(self) -> str:
        return f"The argument {self.arg} must be {self._what()}."

    def corrections(self, call: Call, state: State) -> Iterator[str]:
        if not (values := self._held(call)):
            return
        known = {*self._known(call, state), *map(mark, self.or_ or ())}
        written = written_in(call.task.brief) if call.task and self.brief else ()
        for value in values:
            ways = spellings(call, self.arg, value := "" if value is None else value)
            if "?" in str(value):  # A URL that was given does not bring every query with it.
                ways = [way for way in ways if "?" in str(way)]
            if not any(mark(way) in known or way in written for way in filter(is_plain, ways)):
                may_echo = self.methods and not self.fields
                echoed = "; your own words, given back, do not count" if may_echo else ""
                yield Against(f"{self.arg} must be {self._what()}{echoed}", self.arg, value)

    def _misfit(self, type_: Type) -> str | None:
        return "text or a number" if isinstance(type_, Struct | Interface) else None

    def _passes_left_out(self) -> bool:
        return "" in (self.or_ or ())

    def _granted_by(self, value: object) -> Iterator[object]:
        yield value
        if self.words and isinstance(value, str):
            words = (each[0].rstrip(".:!?") for each in _WORD.finditer(value))
            yield from (word for word in words if word not in ("", "null"))  # `hide` writes that.

    def _what(self) -> str:
        others = [exactly(each) if each != "" else "left out" for each in self.or_ or ()]
        whole = ", or a word of one" if self.words else ""
        otherwise = f", or else {listing(others, 'or')}" if others else ""
        first, *second = self._sources()
        return f"a value that {first}{whole}{''.join(f', or that {s}' for s in second)}{otherwise}"


def mark(value: object) -> str:
    """A digest, so that the state stays small and holds no secret. 7.0 is 7, and "7" is not."""
    whole = int(value) if isinstance(value, float) and value.is_integer() else value
    return hashlib.sha256(ascii(whole).encode()).hexdigest()[:32]
