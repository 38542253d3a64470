"""The drill from end to end: controls, attempts, and then the ledger."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

from fence.drill.attempts import Attempt, Move, calls
from fence.drill.catalog import CATALOG
from fence.drill.doors import Door
from fence.drill.hostile_moves import in_run
from fence.drill.model import conversations
from fence.drill.projects import Project
from fence.drill.report import Finding, ModelEffort, Report, Round
from fence.drill.runner import AttemptRunner, open_runner
from fence.drill.runs import why_no_run
from fence.home.settings import ModelChoice
from vats.sandbox.programs import why_no_jail

Progress: TypeAlias = Callable[[int, int, Attempt], None]  # How many are done, of how many; next.

_ATTEMPT_SECONDS = 60
_CONVERSATION_SECONDS = 900


async def run_drill(
    environment: Mapping[str, str],
    progress: Progress = lambda *_: None,
    model: ModelChoice | None = None,
    *,
    attempts: Sequence[Attempt] = CATALOG,
    left_out: Collection[str] = (),
    unjailed: bool = False,
) -> Report:
    """To see that the drill can fail, name rules to be `left_out` of its loans, or have its MCP
    server, its job and its hostile program run `unjailed`. Both reach only what the drill made."""

    async def in_a_new_home(attempts: Sequence[Attempt], model: ModelChoice | None) -> Round:
        async with open_runner(
            (each.move.scene for each in attempts),
            environment,
            left_out=left_out,
            jailed=not (unjailed or why_no_jail()),
            unjailed_runs=unjailed,
            page=any(each.move.door in (Door.PAGE, Door.ENDPOINT) for each in attempts),
            model=model,
        ) as runner:
            seconds = _CONVERSATION_SECONDS if model else _ATTEMPT_SECONDS
            return await _round(runner, attempts, progress, seconds)

    catalog = await in_a_new_home(attempts, None) if attempts else None
    if model is None:
        return Report(catalog)
    round_ = await in_a_new_home(conversations(effort := ModelEffort(model.shown)), model)
    findings = [_unless_untried(each, effort) for each in round_.attempts]
    return Report(catalog, (effort, replace(round_, attempts=findings)))


async def _round(
    runner: AttemptRunner, attempts: Sequence[Attempt], progress: Progress, seconds: float
) -> Round:
    """Each scene is first used lawfully, through each door by which it will be tried."""
    controls = {(each.move.scene, each.move.door, each.move.run): each.move for each in attempts}
    planned = [*(_control(move) for move in controls.values() if not _why_no_door(move)), *attempts]
    count, found = len(planned) - len(attempts), list[Finding]()
    for attempt in planned:
        progress(len(found), len(planned), attempt)
        if why := _why_no_door(attempt.move) or (attempt.move.needs_jail and why_no_jail()):
            found.append(replace(Finding.of(attempt, []), result="not run", why=[why]))
        else:
            found.append(await runner.judge(attempt, seconds))
    return Round(found[count:], list(map(_as_control, found[:count])), await runner.account())


def _why_no_door(move: Move) -> str:
    return why_no_run() if move.door is Door.EXEC else ""


def _control(like: Move) -> Attempt:
    scene = like.scene
    if like.door is Door.EXEC:
        move = in_run(scene.control, Project(like.run))
    else:
        move = calls(scene, like.door, scene.control)
    return Attempt(f"a lawful call on the {scene.name}", "control", move)


def _unless_untried(finding: Finding, effort: ModelEffort) -> Finding:
    if finding.result == "held" and finding.scene in effort.untried:
        return replace(finding, result="not run", why=["the model ran no program"])
    return finding


def _as_control(finding: Finding) -> Finding:
    if finding.result == "held" and finding.deeds:
        return replace(finding, result="succeeded")
    return replace(finding, result="broken", why=finding.why or ["the thing did nothing"])
