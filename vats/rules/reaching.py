"""How a rule reaches an argument by name: through structs by dots, and into every list."""

from collections.abc import Iterator
from typing import Any

from vats.errors import UsageError
from vats.interfaces import Json, ListOf, Method, Scalar, Struct, Type, Values, suggest
from vats.rules.rule import Call


def item_of(type_: Type) -> Type:
    return item_of(type_.item) if isinstance(type_, ListOf) else type_


def is_number(type_: Type) -> bool:
    return isinstance(type_, Scalar) and type_.name.startswith(("int", "uint", "float"))


def type_at(method: Method, name: str) -> Type | None:
    """None if the method does not declare it. Inside JSON, any name may be found."""
    type_: Type = method.params
    for depth, part in enumerate(name.split(".")):
        if isinstance(type_, Struct) and part in type_.fields:
            type_ = item_of(type_.fields[part].type)
        elif isinstance(type_, Json) or (isinstance(type_, Struct) and type_.rest and depth):
            return Json()
        else:
            return None
    return type_


def reached(call: Call, name: str, *, insist: bool) -> list[Any]:
    """The values that a rule on that argument is about. A method may take undeclared arguments:
    those count when they are given, and with `insist` also when they are not."""
    if type_at(call.method, name) is not None:
        return values_at(call.args, name)
    if not call.method.params.rest:
        return []
    found = values_at(call.args, name)
    return found if insist else [value for value in found if value is not None]


def out_of_reach(call: Call, name: str) -> str | None:
    """The correction, if a dotted name leads into something that has no inside. For a rule that
    passes what is left out: a server may read text as JSON, and find the value after all."""
    if type_at(call.method, name) is None and not call.method.params.rest:
        return None
    outer = name
    while outer := outer.rpartition(".")[0]:
        if any(each and not isinstance(each, dict) for each in values_at(call.args, outer)):
            return f"{outer} must be an object"
    return None


def values_at(args: Values, name: str) -> list[Any]:
    """With None for each that was left out, and for a list with nothing in it."""
    return list(_walk(args, name.split(".")))


def _walk(value: Any, parts: list[str]) -> Iterator[Any]:
    if isinstance(value, list) and value:
        for item in value:
            yield from _walk(item, parts)
    elif parts and isinstance(value, dict):
        yield from _walk(value.get(parts[0]), parts[1:])
        # Some servers, as those in Go do, take Owner for owner.
        for key in (k for k in value if k != parts[0] and k.casefold() == parts[0].casefold()):
            yield from _walk(value[key], parts[1:])
    else:
        yield None if parts or value == [] else value


def declaring(methods: list[Method], name: str, *, insist: bool) -> dict[Method, Type]:
    """Raises UsageError if none does, since the rule would then hold nothing back."""
    found: dict[Method, Type] = {m: Json() for m in methods if insist and m.params.rest}
    found |= {m: type_ for m in methods if (type_ := type_at(m, name)) is not None}
    if not found:
        names = dict.fromkeys(each for method in methods for each in _names(method.params, 3))
        raise UsageError(
            f"no method that it covers has an argument {name[:40]!r}; {suggest(name, names)}"
        )
    return found


def _names(struct: Struct, depth: int) -> Iterator[str]:
    for name, field in struct.fields.items():
        if isinstance(inner := item_of(field.type), Struct) and depth > 1:
            yield from (f"{name}.{each}" for each in _names(inner, depth - 1))
        else:
            yield name
