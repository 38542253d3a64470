"""`fence up --on-ask COMMAND`: runs the owner's command for each call that waits for approval.

What a borrower wrote reaches the command only on standard input and in the environment, so it is
never part of the command. Nothing that the command prints or returns counts as an answer.
"""

import json
import logging
import os
import signal
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from typing import NoReturn

import trio

from fence import terminal
from fence.approvals.question import Question, question_of
from fence.home import Home
from fence.home.settings import Settings
from fence.owner.client import open_owner
from vats.errors import FenceError
from vats.views import AskView

log = logging.getLogger(__name__)

SECONDS = 60
_AT_ONCE = 8


async def notify_of_asks(
    home: Home, settings: Settings, environment: Mapping[str, str]
) -> NoReturn:
    environment = {k: v for k, v in environment.items() if k != "OPENAI_API_KEY"}
    environment |= {"FENCE_HOME": str(home.path)}
    room, known = trio.CapacityLimiter(_AT_ONCE), list[str]()

    async def notify(ask: AskView) -> None:
        async with room:
            if ask.id in known:  # It is still waiting.
                with suppress(FenceError):  # It has just ended, or the governor has.
                    await _run(settings, environment, await question_of(owner, ask))

    async with open_owner(home) as owner, trio.open_nursery() as nursery:
        while True:
            try:
                asks = await owner.asks(known)
            except FenceError:  # The governor is restarting.
                await trio.sleep(0.5)
                continue
            for ask in asks:
                if ask.id not in known:
                    nursery.start_soon(notify, ask)
            known[:] = [ask.id for ask in asks]


async def _run(settings: Settings, environment: Mapping[str, str], question: Question) -> None:
    ask = question.ask

    def cut(text: str, most: int) -> str:
        """Linux starts no program with a variable of over 128 KiB."""
        return text if len(text) <= most else f"{text[:most]}… (cut: see `fence asks {ask.id}`)"

    told = {"ID": ask.id, "THING": ask.thing, "METHOD": ask.method, "CALL": cut(ask.call, 2000)}
    told["WHY"] = cut("; ".join(map(str, ask.objections)), 2000)
    told = {f"FENCE_ASK_{name}": terminal.one_line(value) for name, value in told.items()}
    told["FENCE_ASK_TEXT"] = cut(question.text, 24_000)
    try:
        with trio.fail_after(SECONDS):
            done = await trio.run_process(
                ["/bin/sh", "-c", settings.on_ask],
                stdin=json.dumps(question.as_json()).encode() + b"\n",
                stdout=subprocess.DEVNULL,
                env={**environment, **told},
                cwd=settings.on_ask_folder if os.access(settings.on_ask_folder, os.X_OK) else None,
                process_group=0,
                deliver_cancel=_kill,
                check=False,
            )
    except (OSError, trio.TooSlowError) as error:
        log.error("the --on-ask command did not finish: %s", str(error) or "it took too long")
    else:
        if done.returncode:
            log.error("the --on-ask command ended with status %d", done.returncode)


async def _kill(process: trio.Process) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
