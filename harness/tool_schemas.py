"""The JSON Schemas that we give out for tools that others declared.

A client or a model service refuses every tool, or every request, for one schema that it cannot
read. So what is not valid in draft 2020-12 is taken out. The thing still checks its arguments.
"""

import json
import re
from collections.abc import Collection, Iterator
from copy import deepcopy
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

from jsonschema import Draft202012Validator, SchemaError, ValidationError, validators
from referencing import Registry
from referencing.jsonschema import DRAFT202012

from vats.interfaces import Values

_META = Draft202012Validator(Draft202012Validator.META_SCHEMA)
_DIALECTS = ("json-schema.org/draft-07/schema", "json-schema.org/draft/2020-12/schema")
_DEFINITIONS = ("$defs", "definitions")
# These would change what a reference means, or are meant for the server's own HTTP clients.
_DROPPED = ("$id", "$dynamicRef", "$recursiveRef", "x-mcp-header")
# Model services refuse these at the top of a tool's arguments.
_NOT_AT_THE_TOP = ("$ref", "allOf", "anyOf", "oneOf", "not", "enum", "const")
# These may count on an argument that we fill in.
_CONDITIONS = (
    *("if", "then", "else", "minProperties", "unevaluatedProperties"),
    *("dependencies", "dependentRequired", "dependentSchemas"),
)
# The TypeScript SDK compiles each output schema with Ajv, which can fail at these.
_NOT_FOR_AJV = {"id", "$async", "formatMinimum", "formatMaximum"}
_NOT_FOR_AJV |= {"formatExclusiveMinimum", "formatExclusiveMaximum"}
# Of the patterns that Python compiles, those that JavaScript does too with its strict `u` flag.
_JAVASCRIPT_PATTERN = re.compile(
    r"""(?> \( (?: \? (?: : | <?[=!] ) )?                                     # a group's start
          | (?: \\[dDwWsSbBfnrtvux^$\\.*+?()\[\]{}|/]                         # an escape,
              | \[ (?> \\[-dDwWsSbfnrtvux^$\\.*+?()\[\]{}|/] | [^\\\]] )++ \] # a class
              | [^\\\[\]{}(*+?]                                               # or a character,
            ) (?: (?: [*+?] | \{\d+(?:,\d*)?\} ) \?? )?                       # and how often
        )*+""",
    re.VERBOSE,
)
_LONGEST_QUOTED = 1000
_CACHED = 2048


def for_arguments(declared: Values, fixed: Collection[str] = ()) -> Values:
    """A plain object's schema, without the `fixed` arguments."""
    return dict(json.loads(_for_arguments(json.dumps(declared), frozenset(fixed))))


@lru_cache(_CACHED)
def _for_arguments(declared: str, fixed: frozenset[str]) -> str:
    try:
        original = _valid(json.loads(declared))
        edited = _with_object_members(_flat(original, fixed))
        return json.dumps(_with_references(edited, original))
    except RecursionError:
        return '{"type": "object"}'


def for_results(declared: Values) -> Values | None:
    """Clients hold results to it, and a repair could make it stricter. So one that needs any is
    left out. So is one that allows null, which we cannot tell from no structured content."""
    return _with_object_members(declared) if _is_sound(json.dumps(declared)) else None


@lru_cache(_CACHED)
def _is_sound(declared: str) -> bool:
    schema = json.loads(declared)
    try:
        Draft202012Validator.check_schema(schema)  # This one also compiles the patterns.
        is_whole = _with_references(_valid(schema), schema) == schema
        is_portable = all(map(_compiles_in_ajv, _subschemas(schema)))
        return is_whole and is_portable and not _validator(schema).is_valid(None)
    except (SchemaError, RecursionError):
        return False


def _compiles_in_ajv(schema: Values) -> bool:
    patterns = [schema.get("pattern", ""), *schema.get("patternProperties", ())]
    return (
        all(map(_JAVASCRIPT_PATTERN.fullmatch, patterns))
        and not schema.keys() & _NOT_FOR_AJV
        and schema.get("enum") != []
        and ("nullable" not in schema or (schema["nullable"] is True and "type" in schema))
    )


def fits(schema: Values, shortened: object) -> bool:
    """Whether a client would take this for a result, by a schema that `for_results` gave."""
    try:
        return bool(_validator(schema).is_valid(shortened))
    except Exception:  # A schema can fail in its own ways, such as by referring to itself.
        return False


def _validator(schema: Values) -> Any:
    kind = validators.extend(Draft202012Validator, {"format": _no_long_text})
    plain = {word: value for word, value in schema.items() if word != "$schema"}
    return kind(plain, registry=Registry())  # With no registry, it would fetch references.


def _no_long_text(_: object, name: str, value: object, __: object) -> Iterator[ValidationError]:
    """Clients check formats that we cannot, and a text that has been cut would fail."""
    if isinstance(value, str) and len(value) > 100:
        yield ValidationError(f"it may no longer be a {name}")


def _valid(declared: Values) -> Values:
    """A copy. A faulty keyword becomes `{}`, which allows anything; if that is faulty, it goes."""
    schema = deepcopy(declared)
    while faults := {tuple(error.absolute_path) for error in _META.iter_errors(schema)}:
        schema.pop("$schema", None)
        for path in sorted(faults, key=len, reverse=True):
            _repair(schema, path)
    for each in _subschemas(schema):
        is_known = str(each.get("$schema")).rstrip("#").endswith(_DIALECTS) and each is schema
        for word in _DROPPED if is_known else (*_DROPPED, "$schema"):
            each.pop(word, None)
    return schema


def _repair(schema: Any, path: tuple[str | int, ...]) -> None:
    while isinstance(path[-1], int):
        path = path[:-1]
    for step in path[:-1]:
        schema = schema[step]
    value = schema.pop(word := path[-1], {})
    if word == "items" and isinstance(value, list):  # A tuple, as earlier drafts spell it.
        schema |= {"prefixItems": value, "items": schema.pop("additionalItems", {})}
    elif value != {} and word != "not":
        schema[word] = {}


def _subschemas(schema: Values) -> list[Values]:
    found = [schema]
    for each in found:  # It grows as we go.
        found += [inner for inner in DRAFT202012.subresources_of(each) if isinstance(inner, dict)]
    return found


def _flat(schema: Values, fixed: frozenset[str]) -> Values:
    """What its alternatives declare become members of its own. Their conditions go into words."""
    if not fixed and not schema.keys() & _NOT_AT_THE_TOP:
        return schema | {"type": "object"}
    members, required = _members(schema, schema, set())
    flat = {word: v for word, v in schema.items() if word not in _NOT_AT_THE_TOP + _CONDITIONS}
    if conditions := {word: v for word, v in schema.items() if word not in flat and word != "$ref"}:
        quoted = f"The arguments must also fit {json.dumps(conditions)[:_LONGEST_QUOTED]}"
        flat["description"] = f"{schema.get('description', '')} {quoted}".strip()
    flat["properties"] = {
        name: kinds[0] if len(kinds) == 1 else {"anyOf": kinds}
        for name, kinds in members.items()
        if name not in fixed
    }
    if required or "required" in flat:
        flat["required"] = [name for name in dict.fromkeys(required) if name not in fixed]
    return flat | {"type": "object"}


def _members(schema: Any, root: Values, seen: set[str]) -> tuple[dict[str, list[Any]], list[str]]:
    """The schemas that each member may have, and the members that every alternative requires."""
    if not isinstance(schema, dict):
        return {}, []
    groups = [[each] for each in schema.get("allOf", [])]
    groups += [schema[word] for word in ("anyOf", "oneOf") if word in schema]
    if (reference := schema.get("$ref")) is not None and reference not in seen:
        seen.add(reference)
        groups.append([_valid_target(root, reference)])
    own, required = schema.get("properties", {}), list(schema.get("required", []))
    kinds: dict[str, dict[str, object]] = {}
    for group in groups:
        alternatives = [_members(each, root, seen) for each in group]
        always = set.intersection(*(set(names) for _, names in alternatives))
        required += [name for name in alternatives[0][1] if name in always]
        for members, _ in alternatives:
            for name in (name for name in members if name not in own):
                kinds.setdefault(name, {}).update({json.dumps(k): k for k in members[name]})
    inherited = {name: list(each.values()) for name, each in kinds.items()}
    return {name: [each] for name, each in own.items()} | inherited, required


def _with_object_members(schema: Values) -> Values:
    """The TypeScript SDK takes no `true` or `false` for a member's schema."""
    members = {
        name: each if isinstance(each, dict) else {} if each else {"not": {}}
        for name, each in schema.get("properties", {}).items()
    }
    return schema | {"properties": members} if members else schema


def _with_references(edited: Values, original: Values) -> Values:
    """Each reference means what it meant in `original`. What it points at is copied into `$defs` if
    an edit has changed or removed that, and one that points at nothing, or outside, is dropped."""
    schema: Values = json.loads(json.dumps(edited))
    pending = _subschemas(schema)
    in_place = set(map(id, pending))
    moves: dict[str, str | None] = {}
    for reference in {each["$ref"] for each in pending if "$ref" in each}:
        target = _target(schema, reference)
        if id(target) in in_place and target == _target(original, reference):
            moves[reference] = reference
    for each in pending:  # It grows as we go.
        if (reference := each.get("$ref")) is None:
            continue
        if reference not in moves:
            moves[reference] = None
            if (target := _valid_target(original, reference)) is not None:
                definitions, name = schema.setdefault("$defs", {}), f"moved{len(moves)}"
                while name in definitions:
                    name += "_"
                definitions[name], moves[reference] = target, f"#/$defs/{name}"
                pending += _subschemas(target)
        if moves[reference] is None:
            del each["$ref"]
        else:
            each["$ref"] = moves[reference]
    return schema


def _valid_target(root: Values, reference: str) -> Values | None:
    if isinstance(target := _target(root, reference), dict):
        return _valid({k: v for k, v in target.items() if k not in (*_DEFINITIONS, "$schema")})
    return None


def _target(root: Values, reference: str) -> object:
    start, *steps = unquote(reference).split("/")
    found: object = root if start == "#" else None
    for step in steps:
        if isinstance(found, list):
            found = {str(index): each for index, each in enumerate(found)}
        name = step.replace("~1", "/").replace("~0", "~")
        found = found.get(name) if isinstance(found, dict) else None
    return found
