"""The fence.

The origin is fixed where the mower stands at the loan's first admitted `start` or `push`. Each
of those looks at the mower's odometer first, so the rule need not see every move: a second
driver, a restart or a trip round the yard's edge changes nothing.
"""

from pydantic import Field

from vats.errors import UsageError
from vats.interfaces import Interface
from vats.rules.rule import Call, Look, Rule, State

MOWER_ID = 0xD620157064B558CB  # The interface's id in mower.capnp.
_STEPS = {"north": (0, -1), "east": (1, 0), "south": (0, 1), "west": (-1, 0)}
_NEVER_CUT = {"turn", "stop", "where"}
_WHERE = Look("where", {}, ("pose.odometer.x", "pose.odometer.y", "pose.heading"))


class Within(Rule):
    """The mower cuts nothing outside a square round the place where it started.

    Before each `start` and `push` it looks, with `where`. A refused mower stays put.
    """

    name = "within"
    examples = ("within(10)",)
    positional = ("cells",)

    cells: int = Field(ge=0, le=2**53, description="How far from the start, in each direction.")

    def prose(self) -> str:
        return (
            f"The mower must stay within {self.cells} cells of where it started, in each direction;"
            " a push that would go further is refused, and the mower stays put."
        )

    def bind(self, thing: Interface) -> None:
        super().bind(thing)
        if thing.id != MOWER_ID:
            raise UsageError(f"it fences in a Mower, and this is a {thing.name}")
        self.require_effect(thing, lambda method: method.name not in _NEVER_CUT)

    def look(self, call: Call) -> Look | None:
        return None if call.method.name in _NEVER_CUT else _WHERE

    def check(self, call: Call, state: State) -> str | None:
        if call.method.name in _NEVER_CUT:
            return None
        assert call.seen is not None
        pose = call.seen["pose"]
        x, y = pose["odometer"]["x"], pose["odometer"]["y"]
        origin_x, origin_y = state.setdefault("origin", [x, y])
        dx, dy = _STEPS[pose["heading"]]
        if call.method.name == "start":
            ends = [0]
        else:  # A square is convex, so the first cell and the last decide for those between.
            ends = [1, call.args["cells"]] if call.args["cells"] else []
        for step in ends:
            if max(abs(x + dx * step - origin_x), abs(y + dy * step - origin_y)) > self.cells:
                return f"fence: {self.cells} cells from start"
        return None
