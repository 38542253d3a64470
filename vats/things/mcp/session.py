"""One connection to a server: opening it in a revision that both speak, and what it lists."""

import math
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Literal

from mcp import Client, types
from mcp.client import Transport
from mcp.client.session import ElicitationFnT
from mcp.types.version import HANDSHAKE_PROTOCOL_VERSIONS

from vats.interfaces import Values
from vats.tasks import FifoLock, background
from vats.things.mcp import repairs
from vats.things.mcp.offers import Offers

_CHANGES = (
    types.ToolListChangedNotification,
    types.PromptListChangedNotification,
    types.ResourceListChangedNotification,
)


@dataclass
class Session:
    on_change: Callable[["Session"], None]  # It has announced one.
    client: Client = field(init=False)
    tools: dict[str, Values] | None = None  # Until a listing has succeeded.
    listed_at: float = -math.inf
    offers: Offers | None = None
    offers_listed_at: float = -math.inf
    listing: FifoLock = field(default_factory=FifoLock)
    is_retired: bool = False  # It takes no more calls, and ends when those under way have.

    @property
    def began_with_initialize(self) -> bool:
        return self.client.protocol_version in HANDSHAKE_PROTOCOL_VERSIONS

    async def hear(self, message: object) -> None:
        if isinstance(message, _CHANGES):
            self._changed()

    def _changed(self) -> None:
        self.listed_at = self.offers_listed_at = -math.inf
        self.on_change(self)

    async def listen(self) -> None:
        """In newer versions of the protocol, changes are told only to those who ask."""
        with suppress(Exception):
            able = self.client.server_capabilities
            async with self.client.listen(
                tools_list_changed=True,
                prompts_list_changed=able.prompts is not None,
                resources_list_changed=able.resources is not None,
            ) as changes:
                async for _ in changes:
                    self._changed()


@asynccontextmanager
async def open_session(
    transport: Callable[[], Transport],
    ask_owner: ElicitationFnT,
    on_change: Callable[[Session], None],
    *,
    initialize_first: bool,
) -> AsyncIterator[Session]:
    """Some servers exit, or answer with an HTTP error, at `server/discover`, and the newest may not
    know `initialize`. So if one way fails, the other is tried on a new transport.

    If both fail, the error is that of `initialize`, which no server can take amiss.
    """
    modes: list[Literal["legacy", "auto"]] = ["legacy", "auto"]
    errors = {}
    for mode in modes if initialize_first else reversed(modes):
        session, has_opened = Session(on_change), False
        # With no callback for them, a server that asks for a model or our folders is refused.
        client = Client(
            transport(),
            mode=mode,
            message_handler=session.hear,
            elicitation_callback=ask_owner,
            middleware=[repairs.middleware],
            cache=None,
            validate_tool_results=False,
        )
        try:
            async with client as session.client, background() as nursery:
                has_opened = True
                nursery.start_soon(session.listen)
                yield session
        except Exception as error:
            if has_opened:
                raise
            errors[mode] = error
        else:
            return
    raise errors["legacy"]
