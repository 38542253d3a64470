"""How a rule reaches an argument by name: through structs by dots, and into every list."""

import re
from collections.abc import Iterator
from typing import Any

from vats.errors import UsageError
from vats.interfaces import Json, ListOf, Method, Scalar, Struct, Type, Values, suggest
from vats.rules.declared import NOTHING, JsonSchema, argument_names, nearly, schema_of
from vats.rules.members import may_be_read_as
from vats.rules.rule import Call, Doubt

_NOT_A_NAME = re.compile(r"""[,*?"]|\[[\d*]*\]|^[\s.']|[\s.']$|\.\.|^\$\.""")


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
        return acted_on(call.method, call.args, name)
    if not call.method.params.rest:
        return []
    found = acted_on(call.method, call.args, name)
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


def values_at(args: Values, name: str) -> list[object]:
    """With None for each that was left out, and for a list with nothing in it."""
    return list(_walk(args, name.split("."), NOTHING))


def acted_on(method: Method, args: Values, name: str) -> list[object]:
    """As `values_at`, but one that is left out is the default that its tool declares."""
    return list(_walk(args, name.split("."), schema_of(method)))


def _walk(value: object, parts: list[str], declared: JsonSchema) -> Iterator[object]:
    if isinstance(value, list) and value:
        for item in value:
            yield from _walk(item, parts, declared.item)
    elif parts and isinstance(value, dict):
        name, member = parts[0], declared.member(parts[0])
        if name in value:
            yield from _walk(value[name], parts[1:], member)
        else:  # An object that has no default of its own is made of its members'.
            for default in member.said("default") or [{} if parts[1:] else None]:
                yield from _walk(default, parts[1:], member)
        for key in value:
            if key != name and may_be_read_as(key, name):
                yield from _walk(value[key], parts[1:], member)
    else:
        yield None if parts or value == [] else value


def require_plain(name: str, what: str) -> None:
    """For a name that nothing declares, and that would be looked for just as it is written."""
    if _NOT_A_NAME.search(name) and not re.fullmatch(r"(query|body)\.\w+(\[\w*\])+", name):
        raise UsageError(
            f"{name[:40]!r} is not one {what}'s name; write each by itself, as a or a.b,"
            " with no wildcard or index"
        )


def unchecked(methods: list[Method], name: str) -> Iterator[Doubt]:
    """Where a value may have members that nobody declares, a mistyped name is always left out.
    This is for the rules that let that pass."""
    if name not in (names := {each for method in methods for each in argument_names(method)}):
        if meant := nearly(name, names):
            yield Doubt(f"no method declares {name[:40]!r}; did you mean {meant}?", is_slip=True)
        yield Doubt(f"no schema declares {name}, so check its spelling: a wrong one holds nothing")


def declaring(methods: list[Method], name: str, *, insist: bool) -> dict[Method, Type]:
    """Raises UsageError if none does, since the rule would then hold nothing back."""
    if not any(name in argument_names(method) for method in methods):
        require_plain(name, "argument")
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
