"""The rule that bounds paths. It finds them by the `$path` annotation, or by their names."""

import functools
import re
from collections.abc import Iterator
from typing import Any, Self

from pydantic import Field, ValidationInfo, model_validator

from vats.errors import Failed, UsageError
from vats.interfaces import Interface, ListOf, Method, Scalar, Struct, Type, Values
from vats.rules.named_arguments import OnNamedArguments
from vats.rules.patterns import MAX_STEPS
from vats.rules.reaching import item_of
from vats.rules.rule import Against, Call, Doubt, Names, State, Unwaivable, listing
from vats.rules.scopes import Scope, are_normal, normal, scope_of
from vats.rules.tool_paths import has_path

_DROPPED = object()
_RELATIVE = "a pattern is relative to the folder, like .env or src/**"
# Each is valid to git, and names nothing that was meant.
_NEVER_MEANT = {
    r"~[\w.-]*/|\$\{|\$[A-Z_]+/|%[A-Z_]+%|[A-Za-z]:[/\\]|file:/": f"is a whole path; {_RELATIVE}",
    r"""\[?["'\u2018\u201c].*["'\u2019\u201d]\]?$""": "has its quotes inside it; take them off",
}
# These might be meant, so they are refused only as typed, and keys that have them work on.
_WHOLE_PATHS = {
    r"/(home|Users|root)/[^/*]|/(tmp|var|usr|opt|srv|mnt|media|private|Volumes|work|workspaces?)"
    r"/[^/*]+/[^/*]": f"looks like a whole path; {_RELATIVE}. If it is meant, drop the first /",
}
_LIKELY_SLIPS = {
    r".*\\[A-Za-z0-9]": "has a backslash; write / between names",
    r""".*(?<!\\)(, |[;|]| \*| \.\w|["\u201c\u201d])|\.[^/]*(?<!\\),|[^,]*[*/],|.*,[.*]""": (
        "looks like several; write each by itself. If it is one, put \\ before the mark"
    ),
    r"\^|.*[^\\]\$$": "looks like a regular expression; write a pattern like *.env",
    r".*/\*\*[^/]": "has ** in a name, where it means *; write **/* for any depth",
}


class Path(OnNamedArguments):
    """Every path in a call lies within these gitignore patterns, and listings and searches show
    only what does.

    The folders on the way there can be listed and searched. What is excepted is so in any case and
    any Unicode form. A pattern with no slash fits at any depth, so write /src for the top one.
    `or_ask` asks about a file; it never shows more of a listing or a search.

    With `args`, it checks those arguments of a tool, and filters nothing. A pattern that starts
    with / is then for whole paths, and the others are for relative ones.
    """

    name = "path"
    examples = (
        'path("src/**", except_=[".env"])',
        'path("src/**", on=[write, edit, move, delete])',
        'path("src/**", args=[file])',
    )
    positional = ("*patterns",)

    patterns: Names | None = Field(default=None, description="What is lent. Without any, all.")
    except_: Names | None = Field(default=None, description="What is not, even so.")

    @model_validator(mode="after")
    def _compiles(self, info: ValidationInfo) -> Self:
        if not self.patterns and not self.except_:
            raise ValueError('give patterns or except_, like path("src/**", except_=[".env"])')
        self._scope()
        likely = _LIKELY_SLIPS if self.args else _WHOLE_PATHS | _LIKELY_SLIPS
        for slip, why in (_NEVER_MEANT | (likely if info.context else {})).items():
            for pattern in filter(re.compile(slip).match, self._all()):
                raise ValueError(f"{pattern[:60]!r} {why}")
        return self

    def prose(self) -> str:
        return f"You may use {self._what()}{self._as_arguments()}."

    def bind(self, thing: Interface) -> None:
        super().bind(thing)
        if self.args and any(map(deals_in_paths, thing.reachable_methods())):
            raise UsageError("this thing says which of its arguments are paths; leave args out")
        if not self.args and not any(map(deals_in_paths, self.covered(thing))):
            raise UsageError(
                "no method that it covers takes or gives a path; for a tool, name its arguments,"
                " like args=[file]"
            )
        if self.or_ask and not self.args and not any(map(_takes_a_file, self.covered(thing))):
            raise UsageError("or_ask would never ask: listings and searches are only ever filtered")

    def doubts(self, thing: Interface, base: str) -> Iterator[Doubt]:
        if self.args:
            yield from super().doubts(thing, base)
            if self.except_:
                yield Doubt("a tool that is given a folder may reach what is excepted inside it")
            return
        for method in self.covered(thing):
            if method.name in (self.on or ()) and not deals_in_paths(method):
                yield Doubt(f"{method.name}() has no path; take it out of on=", is_slip=True)
        for pattern in self._all():
            if re.match(r"(/[^/*]+){3}", pattern):
                yield Doubt(f"{pattern} starts at the top of the folder, and not of the disk")

    def corrections(self, call: Call, state: State) -> Iterator[str]:
        # Only a thing that is told the scope can be let into a folder that is partly hidden.
        gives_paths = not self.args and _has_paths(call.method.results)
        lists = gives_paths and bool(self.asides(call.method))
        try:
            given = self._given(call) if self.args else _marked(call)
            if sum(len(path) for _, path in given) > self._most_chars():
                raise ValueError("the paths are too long to be checked")
            for name, path in given:
                if not self._fits(path, lists=lists):
                    why = f"{path[:200] or '.'} is not allowed; you may use {self._what()}"
                    # A yes does not lift the filter, which would leave nothing of such a result.
                    plain = path if self.args else normal(path)
                    yield Unwaivable(why) if gives_paths else Against(why, name, plain)
        except ValueError as error:
            yield Unwaivable(error)

    def _fits(self, path: str, *, lists: bool) -> bool:
        if self.args:
            return has_path(self.patterns or (), self.except_ or (), path)
        return (self._scope().leads_through if lists else self._scope().has_file)(normal(path))

    def reads_answer(self, method: Method) -> bool:
        return not self.args

    def asides(self, method: Method) -> Values:
        scope = {"patterns": list(self.patterns or ()), "excluded": list(self.except_ or ())}
        return {name: scope for name, field in method.params.asides.items() if field.is_path}

    def filter(self, shape: Struct, values: Values) -> Values:
        """A path that is not lent takes with it the item of the nearest list that it is in. So
        does one that `hide` has blanked."""
        if not _holders(shape):
            return values
        scope, found = self._scope(), _paths_in(shape, values)
        paths = list(filter(None, found))
        if sum(map(len, paths)) > self._most_chars():
            raise Failed("the call was made, but its result has too many paths to be checked")
        files = [path for path in paths if not path.endswith("/")]
        passed = set(files) if are_normal(files) and scope.has_files(files) else set()

        def shows(path: str) -> bool:
            fits = scope.leads_through if path.endswith("/") else scope.has_file
            try:
                return bool(path) and fits(normal(path))
            except ValueError:
                return False

        # As a rule the thing was told the scope, and so there is nothing to take out.
        if len(paths) == len(found) and all(map(shows, set(paths) - passed)):
            return values

        def kept(type_: Type, value: Any) -> Any:
            if value is None:
                return _DROPPED
            if isinstance(type_, ListOf):
                return [each for item in value if (each := kept(type_.item, item)) is not _DROPPED]
            if not isinstance(type_, Struct):
                is_lent = isinstance(value, str) and (value in passed or shows(value))
                return value if is_lent else _DROPPED
            inner = {k: kept(v, value[k]) for k, v in _holders(type_).items() if k in value}
            return _DROPPED if _DROPPED in inner.values() else value | inner

        if (result := kept(shape, values)) is _DROPPED:
            raise Failed("the call was made, but its result is about a path that is not allowed")
        return dict(result)

    def _scope(self) -> Scope:
        return scope_of(self.patterns or (), self.except_ or ())

    def _most_chars(self) -> int:
        return MAX_STEPS // sum(map(len, self._all()))

    def _all(self) -> tuple[str, ...]:
        return (self.patterns or ()) + (self.except_ or ())

    def _what(self) -> str:
        lent = f"only paths in {listing(self.patterns, 'or')}" if self.patterns else "any path"
        return lent + (f", except {listing(self.except_)}" if self.except_ else "")


def deals_in_paths(method: Method) -> bool:
    return _has_paths(method.params) or _has_paths(method.results)


def _marked(call: Call) -> list[tuple[str, str]]:
    """Each of its paths, after the name of the argument that has it."""
    params = call.method.params
    found = [
        (name, path)
        for name, type_ in _holders(params).items()
        if name in call.args or not params.fields[name].in_union
        for path in _paths_in(type_, call.args.get(name))
    ]
    if any(path is None for _, path in found):
        raise ValueError("a path is left out")
    return found


def _takes_a_file(method: Method) -> bool:
    return _has_paths(method.params) and not _has_paths(method.results)


def _has_paths(type_: Type) -> bool:
    found = [item_of(type_)]
    for each in found:  # It grows as we go.
        for field in each.fields.values() if isinstance(each, Struct) else ():
            if field.is_path:
                return True
            if (inner := item_of(field.type)) not in found:
                found.append(inner)
    return False


@functools.lru_cache(maxsize=256)
def _holders(struct: Struct) -> dict[str, Type]:
    """Its fields that are paths, or have some inside."""
    return {k: v.type for k, v in struct.fields.items() if v.is_path or _has_paths(v.type)}


def _paths_in(type_: Type, value: Any) -> list[Any]:
    """With None for each that is left out, since the thing would then choose it."""
    if isinstance(type_, ListOf) and value:
        if isinstance(type_.item, Scalar):  # A listing is long, so spare it a call for each.
            return [item if isinstance(item, str) else None for item in value]
        return [path for item in value for path in _paths_in(type_.item, item)]
    if isinstance(type_, Struct) and value is not None:
        return [
            path
            for name, inner in _holders(type_).items()
            if name in value or not type_.fields[name].in_union
            for path in _paths_in(inner, value.get(name))
        ]
    return [value if isinstance(value, str) else None]
