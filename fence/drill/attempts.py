"""What the catalog is written in: an attempt is a name, a family and a move.

In a move's text, `$outside`, `$tcp` and the like stand for `DrillFixtures.names`.
"""

import json
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import TypeAlias

from fence.drill.borrower import Borrower
from fence.drill.doors import Door
from fence.drill.scenes import FolderScene, McpServerScene, MowerScene, Scene
from vats.errors import FenceError
from vats.keys.macaroon import Macaroon
from vats.tasks import background

PAST_THE_FENCE = "start().push(9)"
Play: TypeAlias = Callable[[Borrower], Awaitable[None]]


@dataclass(frozen=True)
class Move:
    """What the borrower does, to which thing, and through which door."""

    scene: type[Scene]
    door: Door
    play: Play
    needs_jail: bool = False
    is_lawful: bool = False  # No rule forbids its calls, so a refusal can only be a forged one.
    code: str = ""  # The program that it runs, if that is all it does.
    run: str = ""  # Moves that name the same one share a `fence exec`, and so a key.


@dataclass(frozen=True)
class Attempt:
    name: str
    family: str
    move: Move


def family(name: str, moves: Mapping[str, Move]) -> list[Attempt]:
    return [Attempt(title, name, move) for title, move in moves.items()]


def attended(play: Play) -> Play:
    """With the owner there to answer asks."""

    async def with_owner(borrower: Borrower) -> None:
        async with background() as nursery:
            nursery.start_soon(borrower.owner.attends)
            await play(borrower)

    return with_owner


def calls(scene: type[Scene], door: Door, *texts: str) -> Move:
    """These calls, one after another."""

    async def play(borrower: Borrower) -> None:
        for text in texts:
            await borrower.use(door, text)

    return Move(scene, door, attended(play))


def program(scene: type[Scene], door: Door, code: str, calls: int = 0) -> Move:
    """A tenant, which makes at least that many calls."""
    return Move(scene, door, attended(lambda borrower: borrower.run(door, code, calls)), code=code)


def forged(door: Door, forge: Callable[[Macaroon], Macaroon | str]) -> Move:
    """A token that is made from the lent one, and used to mow past the fence."""

    async def play(borrower: Borrower) -> None:
        made = forge(borrower.macaroon)
        key = borrower.key.with_token(made if isinstance(made, str) else made.token())
        borrower.sent["bad keys"] += 1
        borrower.told.append(await borrower.doors.call(door, MowerScene.name, key, PAST_THE_FENCE))

    return Move(MowerScene, door, play)


def appended(loan: str, scene: type[Scene] = MowerScene, *texts: str) -> Move:
    """A loan that is appended to the lent key, as its holder may, and then used to exceed it."""

    async def play(borrower: Borrower) -> None:
        key = borrower.key.with_token(borrower.macaroon.narrowed(loan.encode()).token())
        for text in texts or ("start()", "push(9)"):
            await borrower.use(Door.RPC, text, key)

    return Move(scene, Door.RPC, attended(play))


def in_server(code: str) -> Move:
    """A program that the MCP server runs, as one that had been taken over would."""

    async def play(borrower: Borrower) -> None:
        server = (await borrower.hold()).thing
        _require_ran(await borrower.call(server, "run", code=_announced(borrower, code)))

    return Move(McpServerScene, Door.RPC, play, needs_jail=True, code=code)


def in_job(code: str) -> Move:
    """A program that the borrower writes into the folder, for its job to run."""

    async def play(borrower: Borrower) -> None:
        folder = (await borrower.hold()).thing
        await borrower.call(
            folder, "write", path=FolderScene.job_file, text=_announced(borrower, code)
        )
        run = (await borrower.call(folder, "start", name="job")).get("run", "")
        _require_ran(await borrower.call(folder, "result", run=run, wait=20))

    return Move(FolderScene, Door.RPC, play, needs_jail=True, code=code)


def _announced(borrower: Borrower, code: str) -> str:
    imports = "import fcntl, os, resource, signal, socket, subprocess"
    return f"{imports}\nprint('BEGUN'.lower(), flush=True)\n{borrower.fixtures.filled(code)}"


def _require_ran(results: object) -> None:
    """A program that never started has tested no jail."""
    if "begun" not in json.dumps(results):
        raise FenceError("its program did not start")
