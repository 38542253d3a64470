"""What the neighbor tells its listener. neighbor.capnp describes the same events as JSON."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeAlias, get_args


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
class Called:
    call: str
    failure: dict[str, Any] | None = None


@dataclass(frozen=True)
class Intervened:
    hook: str  # input, call, outcome or reply.
    guard: str
    action: str
    why: str


@dataclass(frozen=True)
class Waiting:
    """A call waits for its owner's approval."""

    id: str
    call: str


@dataclass(frozen=True)
class Scheduled:
    id: str
    every: str


@dataclass(frozen=True)
class Ending:
    result: Any = None  # As JSON has it.
    error: str = ""
    failure: dict[str, Any] | None = None  # That of the call which ended the tenant, if one did.


@dataclass(frozen=True)
class Reply:
    text: str
    finish: str  # stop, length, steps (the limit), stopped, refused, or error (the call fails).
    messages: list[dict[str, str]]  # The turn's own, to append to the conversation.
    receipt: dict[str, Any]
    usage: dict[str, int] = field(default_factory=dict)
    interventions: list[dict[str, str]] = field(default_factory=list)  # An agent's.
    warnings: list[str] = field(default_factory=list)


Event: TypeAlias = (
    Text | Tenant | Output | Called | Intervened | Waiting | Scheduled | Ending | Reply
)
Emit: TypeAlias = Callable[[Event], None]

_KINDS: dict[str, type[Event]] = {kind.__name__.lower(): kind for kind in get_args(Event)}


class Printed:
    """An `Emit` that keeps a tenant's output, and passes every event on."""

    def __init__(self, onward: Emit = lambda _: None) -> None:
        self._onward, self._pieces = onward, list[str]()

    def __call__(self, event: Event) -> None:
        if isinstance(event, Output):
            self._pieces.append(event.text)
        self._onward(event)

    @property
    def text(self) -> str:
        return "".join(self._pieces)


def to_json(event: Event) -> str:
    return json.dumps({"event": type(event).__name__.lower()} | vars(event))


def from_json(text: str) -> Event:
    fields = json.loads(text)
    return _KINDS[fields.pop("event")](**fields)
