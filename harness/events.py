"""What the neighbor tells its listener. neighbor.capnp describes the same events as JSON."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeAlias


@dataclass(frozen=True)
class Text:
    text: str


@dataclass(frozen=True)
class Tenant:
    code: str


@dataclass(frozen=True)
class Output:
    text: str


@dataclass(frozen=True)
class Ending:
    result: Any = None  # As JSON has it.
    error: str = ""
    failure: dict[str, Any] | None = None  # That of the call which ended the tenant, if one did.


@dataclass(frozen=True)
class Reply:
    text: str
    finish: str  # stop, length, steps (the limit), stopped, or error (the call fails too).
    messages: list[dict[str, str]]  # The turn's own, to append to the conversation.
    receipt: dict[str, Any]
    usage: dict[str, int] = field(default_factory=dict)


Event: TypeAlias = Text | Tenant | Output | Ending | Reply
Emit: TypeAlias = Callable[[Event], None]

_KINDS: dict[str, type[Event]] = {
    kind.__name__.lower(): kind for kind in (Text, Tenant, Output, Ending, Reply)
}


def to_json(event: Event) -> str:
    return json.dumps({"event": type(event).__name__.lower()} | vars(event))


def from_json(text: str) -> Event:
    fields = json.loads(text)
    return _KINDS[fields.pop("event")](**fields)
