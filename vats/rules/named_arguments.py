"""How `path` and `url` bind a tool's own arguments, which no annotation marks."""

from collections.abc import Iterator
from typing import Self

from pydantic import Field, model_validator

from vats.errors import UsageError
from vats.interfaces import Interface, Json, Method, Scalar
from vats.rules.reaching import declaring, out_of_reach, reached, unchecked
from vats.rules.rule import Call, Doubt, Names, ValueRule, listing


class OnNamedArguments(ValueRule):
    """A rule that finds its values by the schema, or else in the arguments that it names."""

    reads_any_argument = False
    counts_repeats = False

    args: Names | None = Field(
        default=None,
        description="For a tool: the arguments to check. A dotted name reaches inside.",
    )
    optional: bool = Field(default=False, description="If true, those may be left out or empty.")

    @model_validator(mode="after")
    def _optional_needs_args(self) -> Self:
        if self.optional and not self.args:
            raise ValueError("optional goes with args")
        return self

    def bind(self, thing: Interface) -> None:
        super().bind(thing)
        for name in self.args or ():
            for method, type_ in declaring(self.covered(thing), name, insist=False).items():
                if type_ not in (Scalar("text"), Json()):
                    raise UsageError(f"{name} in {method.name}() is not text")

    def arguments(self, method: Method) -> tuple[str, ...]:
        return self.args or ()

    def doubts(self, thing: Interface, base: str) -> Iterator[Doubt]:
        for name in self.args or () if self.optional else ():
            yield from unchecked(self.covered(thing), name)

    def _given(self, call: Call) -> list[tuple[str, str]]:
        """Each text to check, after its argument's name. Raises ValueError if one is not text."""
        found = []
        for name in self.args or ():
            if correction := out_of_reach(call, name):
                raise ValueError(correction)
            for value in reached(call, name, insist=False):
                if value and isinstance(value, str):
                    found.append((name, value))
                elif not (self.optional and value in (None, "")):
                    raise ValueError(f"{name} has to be given, as text")
        return found

    def _as_arguments(self) -> str:
        return f", wherever you give {listing(self.args, 'or')}" if self.args else ""
