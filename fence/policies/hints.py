"""What a schema's hints say that a method does, and what each of its arguments is."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise, takewhile
from typing import Literal

from fence.policies import words
from fence.policies.words import words_of
from vats.interfaces import Enum, Field, Interface, Json, Method, Scalar, Struct, Type, Values
from vats.rules.declared import JsonSchema, result_names, schema_of
from vats.rules.reaching import is_number, item_of

Effect = Literal[
    "reads", "adds", "sends", "undoable", "destroys", "spends", "alters", "access", "marked",
    "unknown",
]  # fmt: skip
Role = Literal[
    "person", "place", "link", "path", "amount", "code", "id", "choice", "number", "mark", "text",
    "opaque",
]  # fmt: skip
DESTINATIONS: tuple[Role, ...] = ("person", "place", "link")

_DEEPEST = 4
_FORMATS: dict[str, Role] = {
    **dict.fromkeys(["email", "idn-email"], "person"),
    **dict.fromkeys(["uri", "url", "iri", "uri-reference", "hostname", "ipv4", "ipv6"], "link"),
    **dict.fromkeys(["path", "file-path", "directory-path"], "path"),
    **dict.fromkeys(["date", "date-time", "time", "duration"], "mark"),
}
_NAMES: dict[Role, frozenset[str]] = {
    "link": words.LINKS,
    "person": words.PEOPLE,
    "place": words.PLACES,
    "amount": words.AMOUNTS,
    "code": words.CODE,
    "opaque": words.ATTACHMENTS,
}


@dataclass(frozen=True)
class Argument:
    name: str  # Dotted.
    type: Type
    role: Role
    is_optional: bool
    choices: tuple[object, ...]


def arguments_of(method: Method) -> list[Argument]:
    return list(_within(method, method.params, schema_of(method), "", is_optional=False))


def _within(
    method: Method, struct: Struct, schema: JsonSchema, outer: str, *, is_optional: bool
) -> Iterator[Argument]:
    for field in struct.fields.values():
        name, type_, declared = outer + field.name, item_of(field.type), schema.member(field.name)
        declared = declared.item if "array" in declared.types else declared
        optional = is_optional or not field.required
        if isinstance(type_, Struct) and type_.fields and name.count(".") < _DEEPEST:
            yield from _within(method, type_, declared, f"{name}.", is_optional=optional)
        else:
            listed = [x for each in declared.said("enum") if isinstance(each, list) for x in each]
            choices = type_.values if isinstance(type_, Enum) else tuple(listed)
            yield Argument(name, type_, _role(method, name, field, declared), optional, choices)


def _role(method: Method, name: str, field: Field, declared: JsonSchema) -> Role:
    type_, said = item_of(field.type), words_of(name)
    if field.is_path or field.is_url:
        return "path" if field.is_path else "link"
    if isinstance(type_, Enum) or type_ in (Scalar("bool"), Scalar("void")):
        return "choice"
    if not (is_number(type_) or type_ in (Scalar("text"), Json())):
        return "opaque"
    for form in (str(each) for each in declared.said("format") if str(each) in _FORMATS):
        return _FORMATS[form]
    head = next((each for each in reversed(said) if each not in words.LABELS), "")
    is_id = bool(said) and said[-1] in words.IDS
    if head in ("source", "destination", "to") and words.FILES & set(words_of(method.name)):
        head = head if _verb(method) in words.SENDS else "path"
    if head == "to" and _annotations(method).get("openWorldHint") is False:
        head = head if _verb(method) in words.SENDS else ""
    if head in words.FILES and not is_id and not is_number(type_):
        return "path"
    if (is_id and head in words.MESSAGES) or said[-3:] == ["in", "reply", "to"]:  # No addresses.
        return "id"
    for role in (role for role, names in _NAMES.items() if head in names):
        if role == "amount" or is_id or not is_number(type_):
            return role
    if is_id or is_number(type_):
        return "id" if is_id else "number"
    if type_ == Json() and not (declared.types and {"object", "array"}.isdisjoint(declared.types)):
        return "opaque"
    return "mark" if head in words.MARKS else "text"


def effect_of(method: Method) -> Effect:
    """Where hints disagree, the worse counts. Only a mark that it reads outweighs a name."""
    said, verb, hints = words_of(method.name), _verb(method), _annotations(method)
    arguments, about = arguments_of(method), set(said)
    roles = {each.role for each in arguments}
    choices = {word for each in arguments for x in each.choices for word in words_of(str(x))[:1]}
    described = set(words_of(method.doc[:200])[:1])
    if method.reads or _seems_to_read(method, roles):
        return "access" if _subject(method) in words.SECRETS else "reads"
    if hints.get("destructiveHint") is True:
        return "marked"
    if (about | described | choices) & words.DESTROYS:
        return "destroys"
    if verb in words.SPENDS or about & words.MONEY or "amount" in roles:
        return "spends"
    if about & words.ACCESS or (verb in words.ADDS and _subject(method) in words.PLACES):
        return "access"
    if any(each.is_entry for each in method.params.asides.values()):
        return "undoable"  # The thing is told the entry so as to keep what the call replaces.
    if about & words.ALTERS - words.ALSO_NOUNS:
        return "alters"
    if (about | choices) & words.RUNS or "code" in roles:
        return "unknown"
    if method.params.rest or not method.results.is_data:
        return "unknown"
    is_closed = hints.get("openWorldHint") is False
    if verb in words.SENDS or (verb in words.ADDS and about & words.MESSAGES):
        return "sends"
    if verb in words.ADDS:
        return "sends" if hints.get("openWorldHint") is True else "adds"
    if is_closed and hints.get("destructiveHint") is False:  # MCP's way to say that it only adds.
        return "adds"
    return "alters" if verb in words.ALTERS else "unknown"


def _seems_to_read(method: Method, roles: set[Role]) -> bool:
    said, hints, doc = words_of(method.name), _annotations(method), words_of(method.doc[:200])
    changing = words.VERBS - words.READS
    return (
        bool(method.tool)  # A .capnp file says so with `$reads`.
        and (_verb(method) in words.READS or _is_bare_address_book(method))
        and hints.get("readOnlyHint") is not False
        and hints.get("destructiveHint") is not True
        and not set(said) & changing - words.ALSO_NOUNS
        and not any(a in words.JOINS and b not in words.READS for a, b in pairwise(said))
        and not set(doc[:1]) & changing
        and "code" not in roles
        and "sql" not in doc
    )


def _is_bare_address_book(method: Method) -> bool:
    """As in contacts()."""
    is_named_so = method.name.endswith("s") and set(words_of(method.name)) <= words.ADDRESS_BOOKS
    return is_named_so and not method.params.fields


def _verb(method: Method) -> str:
    """The first in its name, or else the word that its description starts with."""
    said = [*words_of(method.name), *words_of(method.doc[:200])[:1]]
    return next((each for each in said if each in words.VERBS), "")


def _subject(method: Method) -> str:
    """Of list_members_of_team, member."""
    said = takewhile(lambda each: each not in words.PREPOSITIONS, words_of(method.name))
    verb = _verb(method)
    return next((each for each in reversed(list(said)) if each != verb), "")


def _annotations(method: Method) -> Values:
    return dict(json.loads(method.tool or "{}").get("annotations") or {})


def kind_of_record(method: Method) -> Role | None:
    """Whether it is about people or places, of which an owner keeps lists."""
    subject = _subject(method)
    if subject in words.LISTED_PEOPLE | words.LISTED_PLACES:
        return "person" if subject in words.LISTED_PEOPLE else "place"
    return None


def lists_own_records(method: Method) -> bool:
    """A search, or a look at one user, may find anybody in the world."""
    if effect_of(method) != "reads" or not kind_of_record(method):
        return False
    if (subject := _subject(method)) in words.ADDRESS_BOOKS:
        return True
    is_whole_list = _verb(method) in ("get", "list") and f"{subject}s" in method.name.lower()
    is_search = any(each.role in ("text", "person") for each in arguments_of(method))
    return is_whole_list and not is_search


def identifying_fields(method: Method) -> set[str]:
    """Those of its declared results that say who or where, and are nobody's prose."""
    last = {name.rpartition(".")[2] for name in result_names(method)}
    return {name for name in last if set(words_of(name)[-1:]) & words.IDENTIFYING}


def methods_of(thing: Interface) -> list[Method]:
    """Those that a holder could call. A callback's are not."""
    return list(dict.fromkeys(thing.callable_methods(lambda _: True)))
