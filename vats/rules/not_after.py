"""The rule about what has been called, on any thing, under the loan's task."""

from pydantic import Field

from vats.interfaces import Interface
from vats.rules.rule import Call, Names, Rule, State, Unwaivable, listing


class NotAfter(Rule):
    """None of these methods has yet been called under the loan's task.

    Write another thing's as `"THING.method"`. A call counts once it is admitted, whatever its
    outcome, even if that was before this loan was made or the task was reopened. Only the owner
    can lend it, under a `task`.
    """

    name = "not_after"
    reads_any_argument = False
    examples = ('not_after("web.get", "mail.read", on=[send])',)
    positional = ("*methods",)

    methods: Names = Field(description="The methods after which it refuses.")

    def prose(self) -> str:
        return f"You may not call once {listing(self.methods, 'or')} has been called in this task."

    def task_sources(self, thing: Interface) -> tuple[str, ...]:
        return self.methods

    def check(self, call: Call, state: State) -> str | None:
        if call.task is None:
            return Unwaivable("this loan is not registered under a task")
        if called := call.task.called:
            return f"{listing(called)} {'have' if called[1:] else 'has'} been called in this task"
        return None
