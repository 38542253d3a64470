"""Plain values into and out of Cap'n Proto messages, guided by their types.

Reading goes field by field, because pycapnp's whole-struct operations are fatal on a message
that is nested too deeply. Writing checks each value first, so that errors name the field.
"""

from collections.abc import Mapping
from typing import Any

import capnp

from vats.errors import Failed, UsageError
from vats.interfaces import Enum, Interface, ListOf, Scalar, Struct, Type, Untyped, Values, suggest

# A list of a billion Voids or Bools is small on the wire, and huge in Python.
MAX_VALUES = 500_000
MAX_DEPTH = 60

_RANGES = {f"int{bits}": range(-(1 << bits - 1), 1 << bits - 1) for bits in (8, 16, 32, 64)}
_RANGES |= {f"uint{bits}": range(1 << bits) for bits in (8, 16, 32, 64)}


class Reference:
    """The part of a capability that messages need."""

    def __init__(self, interface: Interface, native: Any) -> None:
        self.interface, self.native = interface, native

    def __repr__(self) -> str:
        return f"<{self.interface.name}>"


class Opaque:
    """Stands for an untyped pointer that is not null. It cannot be read, or sent on."""


def read(reader: Any, struct: Struct, capability: type[Reference]) -> Values:
    try:
        return _Reader(capability).struct(reader, struct)
    except (capnp.KjException, UnicodeDecodeError, IndexError):
        raise Failed("the message is malformed, or nested too deeply") from None


def read_one(value: Any, type_: Type) -> Any:
    """A constant from a schema, which holds no capability."""
    return _Reader(Reference).value(value, type_)


class _Reader:
    def __init__(self, capability: type[Reference]) -> None:
        self._capability = capability
        self._allowance = MAX_VALUES

    def _spend(self, count: int) -> None:
        self._allowance -= count
        if self._allowance < 0:
            raise Failed(f"the message holds more than {MAX_VALUES:,} values")

    def struct(self, reader: Any, struct: Struct) -> Values:
        self._spend(len(struct.fields))
        values: Values = {}
        member = None
        for name, field in struct.fields.items():
            if field.in_union and name != (member := member or reader._which_str()):
                continue
            nullable = isinstance(field.type, Struct | Interface | Untyped) and not field.is_group
            if nullable and not field.has_default and not reader._has(name):
                values[name] = None
            else:
                values[name] = self.value(reader._get(name), field.type)
        return values

    def value(self, value: Any, type_: Type) -> Any:
        match type_:
            case Scalar():
                return value
            case Struct():
                return self.struct(value, type_)
            case Interface():
                return self._capability(type_, value)
            case Enum():
                return type_.values[value.raw]
            case ListOf(item):
                self._spend(len(value))
                return [self.value(value._get(index), item) for index in range(len(value))]
            case Untyped():
                return Opaque()


def write(builder: Any, struct: Struct, values: Any, where: str, depth: int = 0) -> None:
    """Fields that are left out, or None, keep their defaults. `where` is for errors."""
    if not isinstance(values, Mapping):
        raise _mismatch(where, "a dict", values)
    members = 0
    for name, value in values.items():
        if (field := struct.fields.get(name)) is None:
            raise UsageError(f"{where} has no {name!r:.60}; {suggest(str(name), struct.fields)}")
        if (members := members + field.in_union) > 1:
            raise UsageError(f"{where} takes only one member of its union")
        if value is not None or field.type == Scalar("void"):
            _write(builder, name, field.type, value, f"{name} in {where}", depth)
        elif field.in_union and isinstance(field.type, Struct):
            builder.init(name)  # pycapnp cannot choose a member and leave it null.
        elif field.in_union:
            raise UsageError(f"{name} in {where} needs a value")


def _write(builder: Any, slot: str | int, type_: Type, value: Any, where: str, depth: int) -> None:
    if depth > MAX_DEPTH:
        raise UsageError(f"a value is nested more than {MAX_DEPTH} deep")
    match type_:
        case Scalar(name):
            builder._set(slot, _scalar(name, value, where))
        case Struct():
            inner = builder.init(slot) if isinstance(slot, str) else builder._get(slot)
            write(inner, type_, value, where, depth + 1)
        case Enum():
            if value not in type_.values:
                raise _mismatch(where, f"one of {', '.join(type_.values)}", value)
            builder._set(slot, value)
        case ListOf(item):
            if not isinstance(value, list | tuple):
                raise _mismatch(where, "a list", value)
            items, where = builder.init(slot, len(value)), f"an item of {where}"
            for index, each in enumerate(value):
                _write(items, index, item, each, where, depth + 1)
        case Interface():
            if not isinstance(value, Reference) or type_.id not in value.interface.lineage:
                raise _mismatch(where, f"a {type_.name}", value)
            # The cast, because each loaded schema has its own copy of the type.
            builder._set(slot, value.native.cast_as(type_.native))
        case Untyped():
            if not (type_.is_capability and isinstance(value, Reference)):
                raise UsageError(f"{where} has no type, so it cannot be sent")
            builder._set(slot, value.native)


def _scalar(name: str, value: Any, where: str) -> Any:
    if name == "text":
        if not isinstance(value, str):
            raise _mismatch(where, "text", value)
        try:
            return value.encode()
        except UnicodeEncodeError:
            raise UsageError(f"{where} is not valid Unicode") from None
    if (span := _RANGES.get(name)) is not None:
        if type(value) is float and value.is_integer():
            value = int(value)
        if type(value) is not int or value not in span:
            raise _mismatch(where, f"a whole number from {span[0]} to {span[-1]}", value)
        return value
    if name.startswith("float"):
        if type(value) is float or (type(value) is int and value.bit_length() < 1024):
            return float(value)
        raise _mismatch(where, "a number", value)
    wanted, words = _OTHER_SCALARS[name]
    if type(value) is not wanted:
        raise _mismatch(where, words, value)
    return value


_OTHER_SCALARS = {
    "bool": (bool, "True or False"),
    "data": (bytes, "bytes"),
    "void": (type(None), "None"),
}


def _mismatch(where: str, wanted: str, value: Any) -> UsageError:
    # Text is never quoted back: it might be part of a key.
    shown = isinstance(value, Reference | float | None) or (
        isinstance(value, int) and value.bit_length() < 100
    )
    got = repr(value) if shown else f"this {type(value).__name__}"
    return UsageError(f"{where} must be {wanted}, not {got}")
