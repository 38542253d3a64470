"""Every rule by name, and the two ways to write one: as keys carry it, and as people type it."""

import ast
import json
import re
from collections.abc import Mapping
from datetime import datetime

from pydantic import ValidationError

from vats.errors import UsageError
from vats.expressions import arguments, parse_expression
from vats.interfaces import suggest
from vats.rules.arguments import Arg
from vats.rules.counts import Budget, MaxCalls
from vats.rules.deadlines import NotBefore, Task, Until
from vats.rules.draft import Draft
from vats.rules.hide import Hide
from vats.rules.history import After, NoRepeat, PerValue
from vats.rules.host import Host
from vats.rules.hours import Hours
from vats.rules.links import Links
from vats.rules.methods import Allow, Ask, Deny, ReadOnly
from vats.rules.not_after import NotAfter
from vats.rules.offers import Prompts, Resources
from vats.rules.overlap import NoOverlap
from vats.rules.paths import Path
from vats.rules.provenance import CameFrom
from vats.rules.rule import Rule
from vats.rules.script import Script
from vats.rules.span import Span
from vats.rules.url import UrlRule
from vats.rules.via import Via
from vats.rules.within import Within

_RULES: list[type[Rule]] = [Allow, Deny, ReadOnly, Arg, MaxCalls, Budget, Until, NotBefore, Task]
_RULES += [Hours, Via, After, NotAfter, CameFrom, Links, NoRepeat, PerValue, Span]
_RULES += [Ask, Draft, Hide, Path, UrlRule, Host, Resources, Prompts]
_RULES += [Within, NoOverlap, Script]
CATALOG = {rule.name: rule for rule in _RULES}

_STRING_OR_COMMENT = re.compile(
    r"""(?s:"{3}.*?(?:"{3}|$)|'{3}.*?(?:'{3}|$))|"(?>[^"\\\n]|\\.)*+"?|'(?>[^'\\\n]|\\.)*+'?|#.*"""
)
_TWO_TEXTS = re.compile(r'"\s*+r?"')  # Python would join them.


def rule_from_json(data: Mapping[str, object], now: datetime | None = None) -> Rule:
    """With `now`, as for a form that a person fills in, times may be relative or local."""
    fields = dict(data)
    return _validate(_named(fields.pop("rule", None)), fields, now)


def rule_from_text(text: str, now: datetime) -> Rule:
    """`now` says what relative and local times mean."""
    match parse_expression(text):
        case (ast.Call(func=ast.Name(id=name)) as call) | ast.Tuple(
            [ast.Call(func=ast.Name(id=name)) as call]
        ):
            rule = _named(name)
        case ast.Tuple(elts=[ast.Call(), _, *_]) | ast.BoolOp():
            raise UsageError("write one rule at a time: one to each --rule, or to each line")
        case ast.Name(id=name) if name in CATALOG and CATALOG[name].examples:
            raise UsageError(f"that is not a rule yet; write it like {CATALOG[name].examples[0]}")
        case _:
            raise UsageError(_how_to_write(text))
    if _TWO_TEXTS.search(_STRING_OR_COMMENT.sub(lambda each: '"' * (each[0][0] != "#"), text)):
        raise UsageError(f"{rule.name}: two texts have no comma between them")
    values, fields = arguments(call)
    for slot in rule.positional:
        if not values:
            break
        if (name := slot.lstrip("*")) in fields:
            raise UsageError(f"{rule.name}: {name} is given twice")
        if slot.startswith("*") and not isinstance(values[0], list):
            values = [values]
        fields[name] = values.pop(0)
    if values:
        raise UsageError(f"{rule.name}: too many arguments; it takes {_fields(rule)}")
    for name in ("on", "one_of", "except_", "fields", "or_", "hosts", "args"):
        if isinstance(fields.get(name), str | int | float):
            fields[name] = [fields[name]]
    return _validate(rule, fields, now)


def open_brackets(text: str) -> int:
    """How many more it opens than it closes, outside its strings and comments."""
    bare = _STRING_OR_COMMENT.sub("", text)
    return sum(map(bare.count, "([")) - sum(map(bare.count, ")]"))


def _named(name: object) -> type[Rule]:
    if not isinstance(name, str) or name not in CATALOG:
        raise UsageError(f"there is no rule {name!r:.60}; {suggest(str(name), CATALOG)}")
    return CATALOG[name]


def _fields(rule: type[Rule]) -> str:
    names = [name for name in rule.model_fields if rule.can_ask or name != "or_ask"]
    return ", ".join(sorted(names, key=lambda name: (name == "or_ask", name == "on")))


def _validate(rule: type[Rule], fields: Mapping[str, object], now: datetime | None) -> Rule:
    try:
        return rule.model_validate_json(json.dumps(fields), context=now)
    except ValidationError as error:
        problem = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
    except (TypeError, ValueError, RecursionError):
        raise UsageError(f"{rule.name}: an argument is not a plain value") from None
    cause = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    if not problem["loc"]:
        raise UsageError(f"{rule.name}: {cause}")
    field = str(problem["loc"][0])[:60]
    if problem["type"] == "extra_forbidden":
        raise UsageError(f"{rule.name} has no field {field!r}; it takes {_fields(rule)}")
    if problem["type"] == "missing":
        raise UsageError(f"{rule.name} needs {field}")
    if problem["loc"][1:] == ("int",):  # The first member of a union says too little.
        cause = "it should be a finite number, in range"
    raise UsageError(f"{rule.name}: bad {field}: {cause}")


def _how_to_write(text: str) -> str:
    if word := re.search(r"[(,]\s*(except|or)\s*=", text):
        return f"{word[1]} is a word of Python's; write {word[1]}_="
    if re.match(r"\s*\w+\(", text) and (unclosed := open_brackets(text)):
        return "that rule has a bracket " + ("that is not closed" if unclosed > 0 else "too many")
    if not (call := re.fullmatch(r"(\w+)\(([^\"'\n]{1,200})\)", text.strip())):
        return "that is not a rule; write one like within(10) or allow(push, turn)"
    parts = []
    for part in call[2].split(","):
        name, equals, value = part.strip().rpartition("=")
        plain = isinstance(parse_expression(value), ast.Name | ast.Constant)
        parts.append(name + equals + (value if plain else f'"{value}"'))
    return f"that rule needs quotes: {call[1]}({', '.join(parts)})"
