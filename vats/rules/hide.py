"""The rule that blanks fields."""

from collections.abc import Iterator
from typing import Any

from pydantic import Field

from vats import interfaces
from vats.errors import UsageError
from vats.interfaces import Enum, Interface, Json, ListOf, Scalar, Struct, Type, Values, suggest
from vats.rules.declared import nearly, result_names
from vats.rules.json_text import blanked
from vats.rules.reaching import is_number, item_of, require_plain
from vats.rules.rule import Call, Doubt, Names, Rule, State, listing

_BLANKS = {"text": "", "data": b"", "bool": False, "void": None}
# What MCP and HTTP wrap an answer in. A name near one of these is no slip for it.
_ENVELOPE = {"content", "type", "text", "data", "result", "status", "ok", "json", "headers"}
_ENVELOPE |= {"links", "cut", "note", "reply", "mimeType", "_meta"}
_ENVELOPE |= {"resources", "templates", "contents", "prompts", "messages", "values"}
_UNDECLARED = interfaces.Field("", Json())


class Hide(Rule):
    """These fields are blanked in results, at any depth, and in what is sent to a callback.

    Blank is empty, zero, null or left out. It reaches inside JSON, also where a tool or a web API
    gives that as text, or among text. The same fact in another field, in prose, or in the thing's
    error, still shows.
    """

    name = "hide"
    can_ask = False
    reads_any_argument = False
    examples = ("hide(email)", 'hide(notes, "attendees.name", on=[events])')
    positional = ("*fields",)

    fields: Names = Field(description="Their names; a.b is b only where it is inside a.")

    def prose(self) -> str:
        blank = "is always" if len(self.fields) == 1 else "are always"
        return f"In results, {listing(self.fields)} {blank} blank, whatever the real value."

    def bind(self, thing: Interface) -> None:
        super().bind(thing)
        shapes = list(dict.fromkeys(self._shapes(thing)))
        for name in self._undeclared(thing):
            require_plain(name, "field")
            if not any(_has(shape, name.split(".")) for shape in shapes):
                names = dict.fromkeys(each for shape in shapes for each in shape.fields)
                raise UsageError(f"no result has a field {name[:40]!r}; {suggest(name, names)}")

    def doubts(self, thing: Interface, base: str) -> Iterator[Doubt]:
        others = [name for name in self._declared(thing) if not self.hides(name)]
        for name in (undeclared := self._undeclared(thing)):
            ends = {".".join(each.split(".")[-1 - name.count(".") :]) for each in others}
            if (meant := nearly(name, ends)) and meant not in _ENVELOPE:
                hint = f"did you mean {meant}? To hide both, name both"
                yield Doubt(f"no result declares {name[:40]!r}; {hint}", is_slip=True)
        if undeclared:
            check = "so check the spelling against a real answer: a wrong one hides nothing"
            yield Doubt(f"no schema declares {listing(undeclared, 'or')}, {check}")

    def check(self, call: Call, state: State) -> str | None:
        return None

    def hides(self, field: str) -> bool:
        return any(f".{name}." in f".{field}." for name in self.fields)

    def filter(self, shape: Struct, values: Values) -> Values:
        return dict(self._trimmed(shape, values, ""))

    def _declared(self, thing: Interface) -> set[str]:
        in_shapes = {name for shape in self._shapes(thing) for name in shape.fields}
        return in_shapes.union(*map(result_names, self.covered(thing)))

    def _undeclared(self, thing: Interface) -> list[str]:
        declared = [f".{name}" for name in self._declared(thing)]
        return [n for n in self.fields if not any(each.endswith(f".{n}") for each in declared)]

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
                shape = Json() if _may_hold_json(field, type_) else field.type
                kept[name] = self._trimmed(shape, item, inner)
            elif not field.optional and not (field.in_union and isinstance(field.type, Interface)):
                kept[name] = None if field.nullable else _blank(field, item)
        return kept

    def _trimmed_json(self, value: object, path: str) -> Any:
        match value:
            case list():
                return [self._trimmed_json(item, path) for item in value]
            case dict():
                paths = {name: f"{path}.{name}" for name in value}
                return {
                    name: None if self._is_hidden(inner) else self._trimmed_json(value[name], inner)
                    for name, inner in paths.items()
                }
            case str() if "\\u" in value or any(n.rpartition(".")[2] in value for n in self.fields):
                return blanked(value, path, self._is_hidden)
        return value

    def _shapes(self, thing: Interface) -> Iterator[Struct]:
        """Every struct that it could be given, at any depth."""
        pending: list[Struct] = []
        for method in self.covered(thing):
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


def _may_hold_json(field: interfaces.Field, struct: Struct) -> bool:
    """A tool's text may, and any that stands beside JSON. A folder's files stay as they are."""
    if item_of(field.type) != Scalar("text"):
        return False
    is_tools = field.required or field.optional  # Only a generated schema says so of a result.
    return field.embeds or is_tools or any(f.type == Json() for f in struct.fields.values())


def _has(type_: Type, parts: list[str]) -> bool:
    if not parts or isinstance(type_, Json) or (isinstance(type_, Struct) and type_.rest):
        return True
    if isinstance(type_, Struct) and any(item_of(f.type) == Json() for f in type_.fields.values()):
        return True  # JSON may hold any name, at any depth.
    returned = type_.fields.get("result") if isinstance(type_, Struct) else None
    if returned is not None and returned.required and returned.type == Scalar("text"):
        return True  # So may the text that a Python tool returns.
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
