"""What the governor has to say while a program runs: that a loan has ended, or a call waits."""

from collections.abc import Callable, Container
from contextlib import suppress
from datetime import UTC, datetime
from typing import NoReturn

import trio

from fence.execution.loans import Loan
from fence.owner.client import Owner
from vats import holder
from vats.errors import CallError, Refused

_RETRY_SECONDS = 0.2


async def ended(owner: Owner, loan: Loan) -> str:
    """Why it has. While its governor is away no call passes, so that is only waited out."""
    while True:
        try:
            governor = await holder.governor_of(owner.dialer, loan.key)
            why = str(await governor.call("ended"))
            await holder.ask(
                governor, "describe"
            )  # Refused if it was revoked, and not if it lapsed.
            return why
        except Refused as refusal:
            if refusal.guard == "key":
                return f"its loan of {loan.grant.name} was revoked"
        except CallError:
            pass
        await trio.sleep(_RETRY_SECONDS)


async def passed(until: datetime) -> str:
    """Open streams need no governor, so this holds even while that is down."""
    while (left := (until - datetime.now(UTC)).total_seconds()) > 0:
        await trio.sleep(min(left, 1))
    return "its time (--for) was up"


async def tell_of_asks(
    owner: Owner, loan_ids: Container[str], tell: Callable[[str], None]
) -> NoReturn:
    """With no id to approve: the program has this terminal, and could put any call beside one."""
    known = list[str]()
    while True:
        with suppress(CallError):
            asks = await owner.asks(known)
            for ask in asks:
                if ask.loan in loan_ids and ask.id not in known:
                    tell(f"{ask.thing}.{ask.method}() waits for your approval: see `fence asks`")
            known = [ask.id for ask in asks]
        await trio.sleep(_RETRY_SECONDS)
