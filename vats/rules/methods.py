"""Rules about which methods may be called."""

from pydantic import Field

from vats.interfaces import Interface
from vats.rules.rule import Call, Methods, Rule, State, listing, matches, require_methods


class _MethodList(Rule):
    positional = ("*methods",)

    methods: Methods = Field(description="Names or globs; Cutter.cut names one interface's.")

    def bind(self, thing: Interface) -> None:
        super().bind(thing)
        require_methods(self.methods, thing)


class Allow(_MethodList):
    """Only these methods may be called."""

    name = "allow"

    def prose(self) -> str:
        return f"You may call only {listing(self.methods)}."

    def check(self, call: Call, state: State) -> str | None:
        if matches(self.methods, call.method):
            return None
        return f"{call.method.name} is not allowed; you may call only {listing(self.methods)}"


class Deny(_MethodList):
    """These methods may not be called."""

    name = "deny"

    def prose(self) -> str:
        return f"You may not call {listing(self.methods)}."

    def check(self, call: Call, state: State) -> str | None:
        return f"{call.method.name} is not allowed" if matches(self.methods, call.method) else None
