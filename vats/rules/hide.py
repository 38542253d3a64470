"""The rule that blanks fields."""

from collections.abc import Iterator
from typing import Any

from pydantic import Field

from vats import interfaces
from vats.errors import UsageError
from vats.interfaces import Enum, Interface, ListOf, Scalar, Struct, Type, Values, suggest
from vats.rules.reaching import is_number, item_of
from vats.rules.rule import Call, Names, Rule, State, listing

_BLANKS = {"text": "", "data": b"", "bool": False, "void": None}


class Hide(Rule):
    """These fields are blanked in results, at any depth, and in what is sent to a callback.

    Blank is empty, zero or null. The same fact in another field, or in the text of the thing's
    error, still shows.
    """

    name = "hide"
    examples = ("hide(email)", 'hide(notes, "attendees.name", on=[events])')
    positional = ("*fields",)

    fields: Names = Field(description="Their names; a.b is b only where it is inside a.")

    def prose(self) -> str:
        blank = "is always" if len(self.fields) == 1 else "are always"
        return f"In results, {listing(self.fields)} {blank} blank, whatever the real value."

    def bind(self, thing: Interface) -> None:
        super().bind(thing)
        shapes = list(dict.fromkeys(self._shapes(thing)))
        for name in self.fields:
            if not any(_has(shape, name.split(".")) for shape in shapes):
                names = dict.fromkeys(each for shape in shapes for each in shape.fields)
                raise UsageError(f"no result has a field {name[:40]!r}; {suggest(name, names)}")

    def check(self, call: Call, state: State) -> str | None:
        return None

    def hides(self, field: str) -> bool:
        return any(f".{name}." in f".{field}." for name in self.fields)

    def filter(self, shape: Struct, values: Values) -> Values:
        endings = tuple(f".{name}" for name in self.fields)

        def trimmed(type_: Type, value: Any, path: str) -> Any:
            if isinstance(type_, ListOf) and isinstance(item_of(type_), Struct):
                return [trimmed(type_.item, item, path) for item in value]
            if not isinstance(type_, Struct) or value is None:
                return value
            kept = {}
            for name, item in value.items():
                field = type_.fields[name]
                if not (inner := f"{path}.{name}").endswith(endings):
                    kept[name] = trimmed(field.type, item, inner)
                elif not (field.in_union and isinstance(field.type, Interface)):
                    kept[name] = _blank(field, item)
            return kept

        return dict(trimmed(shape, values, ""))

    def _shapes(self, thing: Interface) -> Iterator[Struct]:
        """Every struct that it could be given, at any depth."""
        pending: list[Struct] = []
        for method in filter(self.covers, thing.reachable_methods()):
            pending.append(method.results)
            for type_ in _within(method.params):
                if isinstance(type_, Interface):
                    pending += [callback.params for callback in type_.methods.values()]
        for shape in pending:
            yield from (each for each in _within(shape) if isinstance(each, Struct))


def _within(shape: Struct) -> list[Type]:
    found: list[Type] = [shape]
    for type_ in found:  # It grows as we go.
        if isinstance(type_, Struct):
            found += [t for f in type_.fields.values() if (t := item_of(f.type)) not in found]
    return found


def _has(type_: Type, parts: list[str]) -> bool:
    if not parts:
        return True
    field = type_.fields.get(parts[0]) if isinstance(type_, Struct) else None
    return field is not None and not field.is_itself and _has(item_of(field.type), parts[1:])


def _blank(field: interfaces.Field, value: Any) -> Any:
    match type_ := field.type:
        case Scalar(name):
            return 0 if is_number(type_) else _BLANKS[name]
        case Enum():
            return type_.values[0]
        case ListOf():
            return []
        case Struct() if field.is_group:
            return {name: _blank(type_.fields[name], item) for name, item in value.items()}
    return None
