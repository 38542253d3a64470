"""Interfaces that are made at run time from JSON Schema: for MCP servers, and for Python objects.

The binary nodes are built directly, since pycapnp's compiler is fatal on a name like get-weather.
What has no Cap'n Proto type, such as a union or a free-form object, is carried as JSON. Nothing is
checked here but types: the thing is left to check ranges and patterns, as it always did.

Beyond JSON Schema, `x-thing` names an interface, `x-fallback` is a `$fallback`, and `x-embeds` is
`$embeds`.
"""

import hashlib
import itertools
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from vats.errors import Failed
from vats.interfaces import Interface, Values
from vats.rpc import nodes, schemas
from vats.rpc.nodes import Slot
from vats.rpc.reflection import is_member_name

# Interfaces by name, the thing's own first. Each is {"doc", "methods"}, and each method, by its
# name, {"doc", "reads", "params", "results", "tool"} and perhaps {"ticket": true}, {"reports":
# true} or {"lentBy": RULE}. `params` and `results` are schemas of objects.
# An interface may also have {"layout": LAYOUT}. One that was
# pinned without it has to keep its types, since its governor has those too.
Blueprint: TypeAlias = Mapping[str, Values]

LAYOUT = 2  # Methods share a struct only if their `definitions` agree, as well as their `$defs`.
TICKET, ENTRY = "(ticket)", "(entry)"
MAX_NODES = 4000
# A few characters can refer to a great many, so a reference counts as all that it stands for.
MAX_EXPANDED_CHARS = 16 << 20
_CHARS_A_FIELD = 512
_REST = "(rest)"
_DEEPEST = 12  # Below this, a value is JSON.
_LONGEST_SHOWN_SCHEMA = 600
_SCALARS = {"string": "text", "integer": "int64", "number": "float64", "boolean": "bool"}
_COMBINERS = ("anyOf", "oneOf", "allOf", "$ref", "if", "patternProperties", "dependentSchemas")


@dataclass(frozen=True)
class _Type:
    wire: Values  # A `schema.Type`.
    is_json: bool = False
    nullable: bool = False


_JSON = _Type({"text": None}, is_json=True, nullable=True)


def interface_of(blueprint: Blueprint) -> Interface:
    """The same blueprint always gives the same ids."""
    builder = _Builder(blueprint)
    for name, interface in blueprint.items():
        builder.add_interface(name, interface)
    return schemas.from_nodes(builder.interface_ids[next(iter(blueprint))], builder.nodes)


class _Builder:
    def __init__(self, blueprint: Blueprint) -> None:
        self._seed = _digest(blueprint)
        self._numbers = itertools.count()
        self.interface_ids = {name: self._new_id() for name in blueprint}
        self.nodes: list[bytes] = []
        self._made: dict[str, Values] = {}  # Types that have nodes, by what they were made from.
        self._names = set(blueprint)
        self._root: Any = {}  # What a `$ref` points into.
        self._digests = (b"", b"")  # Of the root's definitions, and of all of it.
        self._allowance = MAX_EXPANDED_CHARS

    def _spend(self, chars: int) -> None:
        self._allowance -= chars
        if self._allowance < 0:
            most = MAX_EXPANDED_CHARS >> 20
            raise Failed(f"its schemas come to over {most} MiB, with their references written out")

    def _new_id(self) -> int:
        if (number := next(self._numbers)) > MAX_NODES:
            raise Failed(f"its schemas hold more than {MAX_NODES:,} types")
        digest = hashlib.sha256(self._seed + str(number).encode()).digest()
        return int.from_bytes(digest[:8]) | 1 << 63

    def add_interface(self, name: str, interface: Values) -> None:
        methods = []
        words = ("$defs", "definitions") if "layout" in interface else ("$defs",)
        for method_name, method in interface["methods"].items():
            ids = []
            for part in ("params", "results"):
                self._root = method[part]
                self._digests = _digest([*map(self._root.get, words)]), _digest(self._root)
                slots = self._slots(self._plain(self._root)[0], method_name, 0)
                if part == "params" and method.get("ticket"):
                    slots.append(Slot(TICKET, {"uint64": None}, {"aside": None}))
                if part == "params" and method.get("reports"):
                    slots = [slot for slot in slots if slot.name != ENTRY]
                    slots.append(Slot(ENTRY, {"uint64": None}, {"aside": None, "entry": None}))
                ids.append(self._new_id())
                self.nodes.append(nodes.struct(ids[-1], part.title(), slots))
            marks = {"doc": method["doc"], "tool": json.dumps(method["tool"])}
            marks |= {"reads": None} if method["reads"] else {}
            marks |= {"reports": None} if method.get("reports") else {}
            marks |= {"lentBy": method["lentBy"]} if "lentBy" in method else {}
            methods.append(nodes.MethodRow(method_name, ids[0], ids[1], marks))
        marks = {"doc": interface["doc"]}
        self.nodes.append(
            nodes.interface(self.interface_ids[name], type_word(name), methods, marks)
        )

    def _slots(self, schema: Values, path: str, depth: int) -> list[Slot]:
        properties, required = schema.get("properties"), schema.get("required")
        declared = properties if isinstance(properties, dict) else {}
        required = set(map(str, required if isinstance(required, list) else []))
        self._spend(_CHARS_A_FIELD * len(declared))
        slots = [
            self._slot(name, member, name in required, f"{path} {name}", depth)
            for name, member in declared.items()
            if is_member_name(name) and name not in (_REST, TICKET)
        ]
        # JSON Schema allows other members unless it says not. But an argument that a tool does not
        # declare is a slip, or a way round a rule, so there it has to say that it takes them.
        others = schema.get("additionalProperties", depth > 0 or properties is None)
        undeclared = len(slots) < len(declared) or not required <= declared.keys()
        if others is not False or undeclared or any(word in schema for word in _COMBINERS):
            slots.append(Slot(_REST, {"text": None}, {"rest": None}))
        return slots

    def _slot(self, name: str, given: object, required: bool, path: str, depth: int) -> Slot:
        schema, nullable = self._plain(given)
        type_ = self._type(schema, path, depth + 1)
        marks: dict[str, str | None] = {"required" if required else "optional": None}
        marks |= {"nullable": None} if nullable or type_.nullable else {}
        marks |= {"json": None} if type_.is_json else {}
        if type_.is_json and '"x-thing":' in json.dumps(schema):
            raise Failed(f"in {path}, a thing cannot be inside a dict, a tuple or a union")
        marks |= {"embeds": None} if schema.get("x-embeds") else {}
        if "x-fallback" in schema:
            marks["fallback"] = json.dumps(schema["x-fallback"])
        if doc := _doc(schema, type_):
            marks["doc"] = doc
        is_text = type_.is_json and "text" in type_.wire
        if is_text or not marks.keys() & {"optional", "nullable"}:
            return Slot(name, type_.wire, marks)
        return Slot(name, self._wrapper(type_.wire), marks)

    def _plain(self, schema: object) -> tuple[Values, bool]:
        """Without references, lone alternatives or null; and whether null was allowed."""
        nullable = False
        for _ in range(_DEEPEST):
            if not isinstance(schema, dict):
                break
            nullable |= schema.get("nullable") is True
            word = next((each for each in _COMBINERS[:4] if each in schema), None)
            given = schema.get(word or "type")
            choices = given if isinstance(given, list) else [given]
            others = [each for each in choices if each not in ("null", {"type": "null"})]
            nullable |= len(others) < len(choices)
            if word is None:
                return schema | {"type": others[0]} if len(others) == 1 else schema, nullable
            inner = self._pointed_at(given) if word == "$ref" else others[0] if others else None
            if len(others) > 1 or not isinstance(inner, dict) or "properties" in schema:
                return schema, nullable
            schema = inner | {k: v for k, v in schema.items() if k not in (word, "title")}
        return {}, True

    def _pointed_at(self, reference: object) -> object:
        found = self._root if isinstance(reference, str) and reference[:1] == "#" else None
        for part in str(reference).split("/")[1:]:
            name = part.replace("~1", "/").replace("~0", "~")
            found = found.get(name) if isinstance(found, dict) else None
        self._spend(len(json.dumps(found)))
        return found

    def _type(self, schema: Values, path: str, depth: int) -> _Type:
        kind, choices = schema.get("type"), schema.get("enum")
        if (thing := self.interface_ids.get(str(schema.get("x-thing")))) is not None:
            return _Type({"interface": {"typeId": thing}})
        if depth > _DEEPEST or not isinstance(kind, str):
            return _Type(_JSON.wire, is_json=True, nullable=_may_be_null(schema))
        if kind == "string" and _are_names(choices):
            return _Type(self._enum(schema["enum"]))
        if kind in _SCALARS:
            return _Type({_SCALARS[kind]: None})
        if kind == "array" and "prefixItems" not in schema:
            items, nullable = self._plain(schema.get("items", {}))
            item = _JSON if nullable else self._type(items, path, depth + 1)
            return _Type({"list": {"elementType": item.wire}}, item.is_json)
        if kind == "object" and schema.get("properties"):
            return _Type(self._struct(schema, path, depth))
        return _Type(_JSON.wire, is_json=True)

    def _struct(self, schema: Values, path: str, depth: int) -> Values:
        shape = {k: v for k, v in schema.items() if k not in ("description", "default")}
        text = json.dumps(shape)
        of_definitions, of_root = self._digests
        source = f"struct {text} {(of_root if '#/p' in text else of_definitions).hex()}"
        if source not in self._made:  # It is noted first, since it may refer to itself.
            self._made[source] = {"struct": {"typeId": (id_ := self._new_id())}}
            word = type_word(str(schema.get("title") or path))
            spellings = itertools.chain([word], (f"{word}{n}" for n in itertools.count(2)))
            self._names.add(name := next(each for each in spellings if each not in self._names))
            self.nodes.append(nodes.struct(id_, name, self._slots(schema, path, depth)))
        return self._made[source]

    def _enum(self, names: list[str]) -> Values:
        if (source := f"enum {names}") not in self._made:
            self._made[source] = {"enum": {"typeId": (id_ := self._new_id())}}
            self.nodes.append(nodes.enum(id_, "Choice", list(dict.fromkeys(names))))
        return self._made[source]

    def _wrapper(self, wire: Values) -> Values:
        if (source := f"wrapper {wire}") not in self._made:
            self._made[source] = {"struct": {"typeId": (id_ := self._new_id())}}
            slots = [Slot("value", wire, {}), Slot("null", {"bool": None}, {})]
            self.nodes.append(nodes.struct(id_, "Maybe", slots))
        return self._made[source]


def _digest(value: object) -> bytes:
    return hashlib.sha256(json.dumps(value).encode()).digest()


def type_word(text: str) -> str:
    word = "".join(part[0].upper() + part[1:] for part in re.findall(r"[A-Za-z0-9]+", text))[:80]
    return word if word[:1].isalpha() else f"The{word}"


def _are_names(choices: object) -> bool:
    if not isinstance(choices, list) or not 0 < len(choices) <= 1000:
        return False
    return all(isinstance(each, str) and is_member_name(each) for each in choices)


def _may_be_null(schema: object) -> bool:
    if not isinstance(schema, dict):
        return True
    if isinstance(choices := schema.get("anyOf") or schema.get("oneOf"), list):
        return any(map(_may_be_null, choices))
    return "null" in str(schema.get("type") or "null")


def _doc(schema: Values, type_: _Type) -> str:
    """Where the type says nothing, the schema is shown."""
    doc = str(schema.get("description") or "")
    shape = {k: v for k, v in schema.items() if k not in ("description", "title", "x-fallback")}
    if type_.is_json and shape:
        doc += f" JSON Schema: {json.dumps(shape, separators=(',', ':'))[:_LONGEST_SHOWN_SCHEMA]}"
    return doc.strip()
