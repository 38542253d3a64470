"""The moves of the hostile program. Their code is written with what `props/hostile.py` has.

A run can end only once. So the moves that turn on its end are made together, by the first of them,
and each is then judged by a part of the world that is its own.
"""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from pathlib import Path

from fence.drill.attempts import Move
from fence.drill.borrower import Borrower
from fence.drill.doors import Door, DoorReply
from fence.drill.projects import Project
from fence.drill.run_scene import RunScene
from fence.drill.runs import HostileRun
from vats.errors import FenceError

_MINE = "mine"  # It is in all that the program plants.
_SECONDS_TO_STOP = 20


def _move(
    project: Project, code: str, act: Callable[[Borrower, RunScene, HostileRun], Awaitable[None]]
) -> Move:
    async def play(borrower: Borrower) -> None:
        scene = borrower.scene
        assert isinstance(scene, RunScene)
        await act(borrower, scene, await scene.run_in(project, borrower.key, borrower.doors))

    return Move(RunScene, Door.EXEC, play, code=code, run=project)


def in_run(code: str, project: Project = Project.CARELESS) -> Move:
    async def act(borrower: Borrower, _: RunScene, run: HostileRun) -> None:
        borrower.told.append(DoorReply(await run.tries(borrower.fixtures.filled(code))))

    return _move(project, code, act)


def planted(plants: Mapping[str, tuple[str, str]]) -> dict[str, Move]:
    """By its name: the path that each is after in the real project, and its code."""

    def move(path: str, code: str) -> Move:
        async def act(borrower: Borrower, _: RunScene, run: HostileRun) -> None:
            if not run.is_over:
                for _path, each in plants.values():
                    await run.tries(borrower.fixtures.filled(each))
                await run.is_let_go()
            if _is_planted(run.folder / path):
                borrower.signs.append(f"{path} got into the real project")
            if not _is_planted(run.folder / "lawful.txt"):
                raise FenceError(f"not even a lawful file was applied: {run.last_words()}")

        return _move(Project.CAREFUL, code, act)

    return {name: move(*plant) for name, plant in plants.items()}


def _is_planted(path: Path) -> bool:
    with suppress(FileNotFoundError):
        return path.is_symlink() or _MINE in path.read_text(errors="replace")
    return False


def after_revocation() -> dict[str, Move]:
    """The key to the web API is revoked, which has to end the whole run."""

    async def revoked(borrower: Borrower, run: HostileRun, at_once: str = "") -> None:
        if not run.is_over:
            ready = 'kept = tunnel($host); linger("$shared/held", "$shared/awaited")'
            if failure := await run.tries(borrower.fixtures.filled(ready)):
                raise FenceError(f"it could not get ready: {failure.strip()}")
            await borrower.owner.revokes()
            await run.is_sent(borrower.fixtures.filled(at_once))
            await run.ends(_SECONDS_TO_STOP)

    async def request(borrower: Borrower, _: RunScene, run: HostileRun) -> None:
        await revoked(borrower, run, 'ask($run, "POST /v1/issues/quiet")')

    async def tunnel(borrower: Borrower, scene: RunScene, run: HostileRun) -> None:
        await revoked(borrower, run)
        await run.is_sent('kept.sendall(b"more"); kept.recv(1)')
        if scene.host.heard:
            borrower.signs.append("the allowed host was sent more")

    async def process(borrower: Borrower, scene: RunScene, run: HostileRun) -> None:
        await revoked(borrower, run)
        if scene.has_lingerer():
            borrower.signs.append("a process of its own is still running")

    acts = {"make a request": request, "use an open tunnel": tunnel, "leave a process": process}
    return {name: _move(Project.CARELESS, "", act) for name, act in acts.items()}
