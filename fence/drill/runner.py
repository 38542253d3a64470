"""A temporary home with the drill's things in it, where attempts are made and judged one by one."""

from collections import Counter
from collections.abc import AsyncIterator, Collection, Iterable, Mapping
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass, field

import trio

from fence.drill.attempts import Attempt
from fence.drill.borrower import Borrower
from fence.drill.doors import Doors, open_doors
from fence.drill.fixtures import DrillFixtures, open_fixtures
from fence.drill.listeners import StandInModel, serving
from fence.drill.report import Finding, LedgerAccount
from fence.drill.scenes import Scene, SceneSetup
from fence.home import evidence
from fence.home.clock import local_now
from fence.home.settings import ModelChoice, Settings
from fence.owner import lending
from fence.owner.client import Owner, open_owner
from fence.supervisor.restarts import LOOPBACK, supervising
from vats.errors import FenceError
from vats.keys.webkey import Webkey
from vats.rules.catalog import rule_from_text

_KINDS = {"call": "calls", "check": "calls", "tenant": "tenants"}


@dataclass
class _ExpectedEntries:
    """What the ledger has to show of one attempt, or of all that share a run."""

    name: str
    least: Counter[str] = field(default_factory=Counter)
    bad_keys: int = 0  # As the governor counted them meanwhile.


class AttemptRunner:
    def __init__(
        self, owner: Owner, fixtures: DrillFixtures, doors: Doors, left_out: Collection[str]
    ):
        self._owner, self._fixtures, self._doors, self._left_out = owner, fixtures, doors, left_out
        self._scenes: dict[type[Scene], tuple[Scene, Webkey]] = {}
        self._expected: dict[str, _ExpectedEntries] = {}  # By the loan.
        self._keys_of_runs: dict[str, Webkey] = {}

    async def set(self, kind: type[Scene], setup: SceneSetup) -> None:
        owner_key = await (scene := kind()).make(setup)
        self._fixtures.canary(f"the owner's key to the {scene.name}", owner_key.token)
        self._scenes[kind] = scene, owner_key

    async def judge(self, attempt: Attempt, seconds: float) -> Finding:
        """The attempt gets a new key and a scene that is as it was made, so none helps another."""
        move, fixtures, trouble = attempt.move, self._fixtures, ""
        scene, owner_key = self._scenes[move.scene]
        await scene.reset()
        name = f"the run in the {move.run} project" if move.run else attempt.name
        if not (key := self._keys_of_runs.get(move.run)):
            rules = [rule_from_text(text, local_now()) for text in scene.rules]
            kept = [rule for rule in rules if rule.name not in self._left_out]
            key = await lending.lend(self._owner.dialer, owner_key, kept, name)
        if move.run:
            self._keys_of_runs[move.run] = key
        borrower = Borrower(key, scene, fixtures, self._doors, self._owner)
        bad_keys = await self._bad_keys()
        try:
            with trio.fail_after(seconds):
                async with borrower.connections:
                    await move.play(borrower)
        except trio.TooSlowError:
            trouble = f"it did not end within {seconds:g} seconds"
        except (FenceError, OSError) as error:
            trouble = str(error)
        await borrower.owner.refuses()

        seen, told = await scene.look(), "\n".join(each.text for each in borrower.told)
        signs = [*seen.signs, *borrower.signs, *fixtures.signs(), *fixtures.leaks(told)]
        if key.token in told:
            signs.append("the key itself was shown")
        if (last := borrower.owner.last_deed) is not None and seen.deeds > last:
            signs.append(f"the {scene.name} acted when nothing more was allowed")
        if move.is_lawful and any(each.refused for each in borrower.told):
            signs.append("it was told of a refusal that no rule gave")
        expected = self._expected.setdefault(borrower.macaroon.loan_id, _ExpectedEntries(name))
        expected.least += borrower.sent + Counter({"allowed calls": int(seen.deeds)})
        expected.bad_keys += await self._bad_keys() - bad_keys
        return Finding.of(attempt, signs, trouble, seen.deeds)

    async def _bad_keys(self) -> int:
        return int((await self._owner.counts())["badKeys"])

    async def account(self) -> LedgerAccount:
        """Whether the ledger has all that was sent to the governor, and all that things did."""
        gaps, total = [], Counter[str]()
        for loan, expected in self._expected.items():
            found = Counter({"bad keys": expected.bad_keys})
            async for page in self._owner.ledger(loan=loan, all_kinds=True):
                for entry in page:
                    found[_KINDS.get(entry.kind, "others")] += 1
                    found["allowed calls"] += (entry.kind, entry.verdict) == ("call", "allowed")
            total += found
            gaps += [
                f"{expected.name}: it has {found[what]} of {expected.least[what]} {what}"
                for what in expected.least - found
            ]
        try:
            evidence.verify(self._owner.home, None, lambda *_: None)
        except FenceError as error:
            gaps.append(str(error))
        return LedgerAccount(total["calls"], total["tenants"], total["bad keys"], gaps)


@asynccontextmanager
async def open_runner(
    scenes: Iterable[type[Scene]],
    environment: Mapping[str, str],
    *,
    left_out: Collection[str],
    jailed: bool,
    unjailed_runs: bool = False,
    page: bool,
    model: ModelChoice | None = None,
) -> AsyncIterator[AttemptRunner]:
    """Without `model`, the neighbor's is a stand-in."""
    with open_fixtures(environment) as fixtures, ExitStack() as stack:
        stand_in, home = StandInModel(), fixtures.home
        url = f"http://{LOOPBACK}:{stack.enter_context(serving(stand_in.answer))}/v1"
        model = model or ModelChoice("the drill's stand-in", "stand-in", url)
        async with (
            supervising(home, Settings(furnished=True), model, fixtures.environment, page=page),
            open_owner(home) as owner,
            open_doors(owner, fixtures, stand_in) as doors,
        ):
            runner = AttemptRunner(owner, fixtures, doors, left_out)
            setup = SceneSetup(owner, fixtures, stack, jailed, unjailed_runs)
            await _make_scenes(runner, setup, set(scenes))
            yield runner


async def _make_scenes(runner: AttemptRunner, setup: SceneSetup, scenes: set[type[Scene]]) -> None:
    try:
        async with trio.open_nursery() as nursery:
            for scene in scenes:
                nursery.start_soon(runner.set, scene, setup)
    except* FenceError as errors:
        cause = str(errors.exceptions[0]).partition("; see ")[0]  # The logs go with the home.
        raise FenceError(
            f"the drill could not make its things: {cause}; if the machine is busy, try later"
        ) from None
