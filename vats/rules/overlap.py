"""The rule that keeps a calendar from being double-booked.

It reads no time itself. It hands the call's own text to `events`, so the span that is checked is
the span that the calendar would book, whatever the zone or the spelling.
"""

from vats.errors import UsageError
from vats.interfaces import Interface
from vats.rules.rule import Call, Look, Rule, State

CALENDAR_ID = 0xC41E7D0A93B6F528  # The interface's id in calendar.capnp.
_NEVER_BOOK = {"events", "cancel"}


class NoOverlap(Rule):
    """An event may be added or moved only to where the calendar has no other.

    All-day and recurring events count. One may start just as another ends. The refusal does not
    say what is in the way. Before each `add` and `reschedule` it looks, with `events`.
    """

    name = "no_overlap"
    examples = ("no_overlap()",)

    def prose(self) -> str:
        return "An event that you add or reschedule must not overlap any other."

    def bind(self, thing: Interface) -> None:
        super().bind(thing)
        if thing.id != CALENDAR_ID:
            raise UsageError(f"it guards a Calendar, and this is a {thing.name}")
        self.require_effect(thing, lambda method: method.name not in _NEVER_BOOK)

    def look(self, call: Call) -> Look | None:
        if call.method.name in _NEVER_BOOK:
            return None
        needs = "events.id" if "id" in call.args else "events"
        return Look("events", {name: call.args[name] for name in ("start", "end")}, (needs,))

    def check(self, call: Call, state: State) -> str | None:
        if call.method.name in _NEVER_BOOK:
            return None
        assert call.seen is not None
        if any(event["id"] != call.args.get("id") for event in call.seen["events"]):
            return "that time overlaps another event; choose a free one"
        return None
