"""A schema's types spelt the Python way, for people and for models."""

from vats.interfaces import Enum, Field, Interface, ListOf, Method, Scalar, Struct, Type

_SCALARS = {"void": "None", "bool": "bool", "text": "str", "data": "bytes"}


def type_name(type_: Type) -> str:
    match type_:
        case Scalar(name):
            return _SCALARS.get(name, "float" if name.startswith("float") else "int")
        case Enum():
            return " | ".join(map(repr, type_.values))
        case ListOf(item):
            return f"list[{type_name(item)}]"
        case Struct() | Interface():
            return type_.name
    return "Untyped"


def _field(field: Field) -> str:
    default = f" = {field.default!r}" if field.default is not None else ""
    return f"{field.name}: {type_name(field.type)}{' (one of)' * field.in_union}{default}"


def fields(struct: Struct) -> str:
    return ", ".join(map(_field, struct.fields.values()))


def signature(method: Method) -> str:
    call = f"{method.name}({fields(method.params)})"
    if (result := method.only_result) is not None:
        return f"{call} -> {type_name(result.type)}"
    return f"{call} -> {{{fields(method.results)}}}" if method.results.fields else call


def method_lines(interface: Interface, prefix: str = "") -> list[str]:
    return [
        prefix + signature(method) + (f"  # {' '.join(method.doc.split())}" if method.doc else "")
        for method in interface.methods.values()
    ]


def related_lines(interface: Interface) -> list[str]:
    """The structs and other interfaces that the methods mention."""
    lines: list[str] = []
    for type_ in interface.reachable()[1:]:
        if isinstance(type_, Struct):
            lines.append(f"{type_.name} has {fields(type_) or 'no fields'}")
        elif isinstance(type_, Interface):
            lines += method_lines(type_, f"{type_.name}.")
    return lines
