"""Yes-or-no questions in the terminal, in the middle of a turn.

They are kept apart from the chat. What was typed before a question appeared is thrown away, so
nothing that was said to the model, or in answer to a question that it drew, can count.
"""

import os
import sys
import termios
from collections.abc import Sequence
from contextlib import suppress

import trio

from fence import terminal
from fence.approvals.printing import show
from fence.approvals.question import Question, question_of
from fence.owner.client import Owner
from vats.errors import CallError, Failed
from vats.tasks import background

_OFFERS = {"always": "(a: always)", "view": "(v: view all of it)"}


class Questions:
    def __init__(self, owner: Owner) -> None:
        self._owner, self._one_at_a_time = owner, trio.Lock()

    async def review(self, code: str, what: str) -> bool:
        async with self._one_at_a_time:
            await trio.sleep(0.05)  # Lets the events that came before it be shown first.
            terminal.write(sys.stderr, "\n")
            terminal.note(f"This is the code of {what}:", "bold")
            for line in code.split("\n"):
                terminal.note(f"  | {line}")
            return await _answer("Run it?") == "yes"

    async def approve(self, id_: str) -> None:
        """The call is shown as the governor has it. Only its id comes from the neighbor."""
        with suppress(CallError):
            async with self._one_at_a_time, background() as nursery:
                question = await question_of(self._owner, await self._owner.ask(id_))
                nursery.start_soon(self._withdraw_when_gone, id_, scope := trio.CancelScope())
                with scope:
                    answer = await self._put(question)
                if scope.cancelled_caught:
                    terminal.note("(it is no longer waiting)")
                elif answer in ("yes", "always"):
                    await self._approve(id_, always=answer == "always")
                else:
                    await self._owner.refuse(id_)

    async def _put(self, question: Question) -> str:
        while True:
            ask = question.ask
            terminal.note(f"The governor asks, for {ask.asker}:", "bold")
            show(question.lines, sys.stderr, "  ")
            more = ["always"] * ask.offers_always + ["view"] * bool(question.rest)
            if (answer := await _answer("Approve this call, once?", more)) != "view":
                return answer
            question = await question_of(self._owner, ask, whole=True)

    async def _approve(self, id_: str, *, always: bool) -> None:
        try:
            await self._owner.approve(id_, always=always)
        except Failed as error:  # Its rule may have no room for another value.
            terminal.note(f"{error} (`fence approve {id_}`)", "yellow")

    async def _withdraw_when_gone(self, id_: str, question: trio.CancelScope) -> None:
        known = [id_]
        with suppress(CallError):
            while id_ in known:
                known = [ask.id for ask in await self._owner.asks(known)]
        question.cancel()


async def _answer(question: str, more: Sequence[str] = ()) -> str:
    """Yes or one of `more`, typed whole or by its first letter. Anything else is no."""
    offers = "".join(f" {_OFFERS[each]}" for each in more)
    if sys.stdin.isatty():
        termios.tcflush(sys.stdin, termios.TCIFLUSH)
    terminal.write(sys.stderr, f"{question}{offers} [y/N] ", "yellow")
    if sys.stdin.isatty():
        await trio.lowlevel.wait_readable(sys.stdin)
        answer = os.read(sys.stdin.fileno(), 1024)
    else:
        answer = await trio.to_thread.run_sync(sys.stdin.buffer.readline, abandon_on_cancel=True)
        terminal.write(sys.stderr, "\n")
    typed = answer.strip().lower().decode(errors="replace")
    return next((each for each in ("yes", *more) if typed in (each, each[0])), "no")
