"""The rule that blanks fields."""

import json
from collections.abc import Iterator
from typing import Any

from pydantic import Field

from vats import interfaces
from vats.errors import UsageError
from vats.interfaces import Enum, Interface, Json, ListOf, Scalar, Struct, Type, Values, suggest
from vats.rules.reaching import is_number, item_of
from vats.rules.rule import Call, Names, Rule, State, listing

_BLANKS = {"text": "", "data": b"", "bool": False, "void": None}
_UNDECLARED = interfaces.Field("", Json())


class Hide(Rule):
    """These fields are blanked in results, at any depth, and in what is sent to a callback.

    Blank is empty, zero, null or left out. It reaches inside JSON, also where an MCP tool gives
    that as text. The same fact in another field, in prose, or in the thing's error, still shows.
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
        return dict(self._trimmed(shape, values, ""))

    def _is_hidden(self, path: str) -> bool:
        return path.endswith(tuple(f".{name}" for name in self.fields))

    def _trimmed(self, type_: Type, value: Any, path: str) -> Any:
        if isinstance(item_of(type_), Json):
            return self._trimmed_json(value, path)
        if isinstance(type_, ListOf) and isinstance(item_of(type_), Struct) and value:
            return [self._trimmed(type_.item, item, path) for item in value]
        if not isinstance(type_, Struct) or value is None:
            return value
        kept = {}
        for name, item in value.items():
            field, inner = type_.fields.get(name, _UNDECLARED), f"{path}.{name}"
            if not self._is_hidden(inner):
                kept[name] = self._trimmed(Json() if field.embeds else field.type, item, inner)
            elif not field.optional and not (field.in_union and isinstance(field.type, Interface)):
                kept[name] = None if field.nullable else _blank(field, item)
        return kept

    def _trimmed_json(self, value: Any, path: str) -> Any:
        match value:
            case list():
                return [self._trimmed_json(item, path) for item in value]
            case dict():
                paths = {name: f"{path}.{name}" for name in value}
                return {
                    name: None if self._is_hidden(inner) else self._trimmed_json(value[name], inner)
                    for name, inner in paths.items()
                }
            case str() if value.lstrip()[:1] in ("{", "["):  # Tools often answer in JSON text.
                try:
                    trimmed = self._trimmed_json(parsed := json.loads(value), path)
                except ValueError:
                    return value
                except RecursionError:
                    return ""
                return value if trimmed == parsed else json.dumps(trimmed)
        return value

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
    if not parts or isinstance(type_, Json) or (isinstance(type_, Struct) and type_.rest):
        return True
    if isinstance(type_, Struct) and any(item_of(f.type) == Json() for f in type_.fields.values()):
        return True  # JSON may hold any name, at any depth.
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
