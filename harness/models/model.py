"""What the neighbor needs of a model."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeAlias

OnRequest: TypeAlias = Callable[[Mapping[str, Any]], Awaitable[None]]


@dataclass
class ToolCall:
    id: str = ""
    name: str = ""
    arguments: str = ""


@dataclass
class Said:
    text: str = ""
    calls: list[ToolCall] = field(default_factory=list)
    finish: str = ""
    usage: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Endpoint:
    base_url: str
    model: str  # Empty: the one model that the endpoint lists.
    api_key: str = field(default="", repr=False)
    socket: str | None = None  # Reach it through this Unix socket.
    is_small: bool = False  # It is shown worked examples, and offered no tools.
    options: Mapping[str, Any] = field(default_factory=dict)  # For each request.


class Model(Protocol):
    is_small: bool

    async def reply(
        self,
        messages: Sequence[Mapping[str, Any]],
        tools: Sequence[Mapping[str, Any]],
        on_text: Callable[[str], None],
        options: Mapping[str, Any],
        on_request: OnRequest | None = None,
    ) -> Said:
        """Raises Failed, naming the cause, unless the model finished its reply.

        `on_request` is given each request's body before it is sent.
        """
