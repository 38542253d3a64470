"""What the API gives back."""

from dataclasses import dataclass
from typing import Any

from harness.events import Reply

__all__ = ["Key", "Listed", "Ran", "Reply"]


class Key(str):
    """A webkey. It is the text itself, but a traceback or a notebook shows none of it."""

    __slots__ = ()

    def __repr__(self) -> str:
        return "<key>"


@dataclass(frozen=True)
class Ran:
    """How a tenant ended. `failure` is the failure object of the call that ended it, if one did."""

    result: Any
    output: str
    error: str
    failure: dict[str, Any] | None


@dataclass(frozen=True)
class Listed:
    """One method of a key, as the steward describes it for a tool."""

    name: str
    doc: str
    prose: str
    schema: dict[str, Any]
