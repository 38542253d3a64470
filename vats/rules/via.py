"""The rule about how a call reaches the governor."""

from typing import Literal

from pydantic import Field

from vats.rules.rule import Call, Rule, State

_WAYS = {"local": "from the governor's own machine", "tls": "over TLS"}


class Via(Rule):
    """Calls have to reach the governor this way.

    With `via(local)`, a key that leaks is of no use over the network, not even to read its
    record. The owner's own commands always come by the Unix socket, whatever address the key has.
    """

    name = "via"
    can_ask = False
    reads_any_argument = False
    examples = ("via(local)", "via(tls, on=[push])")
    positional = ("way",)
    timely = True

    way: Literal["local", "tls"] = Field(
        description="local for the governor's Unix socket, or tls for its port."
    )

    def prose(self) -> str:
        return f"Calls are taken only {_WAYS[self.way]}."

    def check(self, call: Call, state: State) -> str | None:
        if call.via == self.way:
            return None
        return f"{call.method.name} was lent only for calls {_WAYS[self.way]}"

    @property
    def keeps_at_home(self) -> bool:
        return self.way == "local" and self.on is None
