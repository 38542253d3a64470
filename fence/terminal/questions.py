"""Yes-or-no questions in the terminal, in the middle of a turn.

They are kept apart from the chat. What was typed before a question appeared is thrown away, so
nothing that was said to the model, or in answer to a question that it drew, can count.
"""

import os
import sys
import termios
from contextlib import suppress

import trio

from fence import terminal
from fence.owner.client import Owner
from vats.errors import CallError
from vats.tasks import background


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
            return await _yes("Run it?")

    async def approve(self, id_: str) -> None:
        """The call is shown as the governor has it. Only its id comes from the neighbor."""
        with suppress(CallError):
            async with self._one_at_a_time, background() as nursery:
                asks = await self._owner.asks()
                if (ask := next((each for each in asks if each.id == id_), None)) is None:
                    return
                nursery.start_soon(self._withdraw_when_gone, id_, scope := trio.CancelScope())
                terminal.note(f"The governor asks, for {ask.asker}:", "bold")
                terminal.note(f"  {ask.call}", "bold")
                for line in ask.reasons():
                    terminal.note(f"  {line}")
                if ask.context:
                    terminal.note(f"  That id was last seen as: {ask.context}")
                with scope:
                    yes = await _yes("Approve this call, once?")
                if scope.cancelled_caught:
                    terminal.note("(it is no longer waiting)")
                else:
                    await (self._owner.approve if yes else self._owner.refuse)(id_)

    async def _withdraw_when_gone(self, id_: str, question: trio.CancelScope) -> None:
        known = [id_]
        with suppress(CallError):
            while id_ in known:
                known = [ask.id for ask in await self._owner.asks(known)]
        question.cancel()


async def _yes(question: str) -> bool:
    if sys.stdin.isatty():
        termios.tcflush(sys.stdin, termios.TCIFLUSH)
    terminal.write(sys.stderr, f"{question} [y/N] ", "yellow")
    if sys.stdin.isatty():
        await trio.lowlevel.wait_readable(sys.stdin)
        answer = os.read(sys.stdin.fileno(), 1024)
    else:
        answer = await trio.to_thread.run_sync(sys.stdin.buffer.readline, abandon_on_cancel=True)
        terminal.write(sys.stderr, "\n")
    return answer.strip().lower() in (b"y", b"yes")
