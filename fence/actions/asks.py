"""Actions on the calls that wait for approval."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated

from fence.actions import AnyLoan, Help, action
from fence.approvals.inputs import filled
from fence.approvals.question import Question, question_of, waiting_questions
from fence.owner.client import Owner
from vats.errors import Failed, UsageError
from vats.expressions import exactly
from vats.keys.macaroon import Macaroon
from vats.views import AlwaysView, AskView

AskId = Annotated[str, Help("As `fence asks` shows it, whole.", "ID")]


@dataclass(frozen=True)
class Withdrawn:
    values: list[AlwaysView]

    def lines(self) -> list[str]:
        return [f"{each} will ask again." for each in self.values]


@action("command", "python")
async def asks(owner: Owner, wait: bool = False) -> list[Question]:
    """The calls that wait for approval; with `wait`, once one does."""
    while True:
        found = await waiting_questions(owner, await owner.asks([] if wait else None))
        if found or not wait:
            return found


@action("command", "page", "python")
async def question(owner: Owner, id: AskId) -> Question:
    """One waiting call as it is put to you, with nothing cut."""
    return await question_of(owner, await owner.ask(id.strip().lower()), whole=True)


@action("command", "page", "python", page_options=["always"])
async def approve(owner: Owner, id: AskId, always: bool = False) -> AskView:
    """Let one waiting call go on, once. With `always`, its values pass from now on."""
    return await owner.approve(id.strip().lower(), always=always)


@action("command", "page", "python", page_options=["reason"])
async def refuse(
    owner: Owner, id: AskId, reason: Annotated[str, Help("The caller is told this.", "TEXT")] = ""
) -> AskView:
    """Refuse one waiting call. Its caller gets a refusal with the guard `ask`."""
    return await owner.refuse(id.strip().lower(), reason)


@action("command", "python")
async def answer(
    owner: Owner, id: AskId, values: Sequence[str] | Mapping[str, object] = ()
) -> AskView:
    """Answer a server's request for input."""
    ask = await owner.ask(id.strip().lower())
    return await owner.answer(ask.id, filled(ask, values) if ask.request else {})


@action("command", "python")
async def withdraw(
    owner: Owner,
    loan: AnyLoan,
    value: Annotated[str, Help("As `fence inspect` shows it, or * for all.", "VALUE")],
) -> Withdrawn:
    """Take back an `approve --always`, so that the loan's rules ask about that value again."""
    if not (value := value.strip()):
        raise UsageError("name a value, or * for all")
    id_ = loan if isinstance(loan, str) else Macaroon.parse(loan.token).loan_id
    id_ = (await owner.find(id_)).id
    for spelt in [""] if value == "*" else [value, exactly(value)]:
        if values := await owner.withdraw(id_, spelt):
            return Withdrawn(values)
    raise Failed(f"loan {id_[:12]} always passes no such value; `fence inspect` shows those")
