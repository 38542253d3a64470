"""One run, from its name to its summary: lend, draft, run the program, and take it all back."""

import functools
import shlex
import signal
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import (
    AsyncExitStack,
    ExitStack,
    asynccontextmanager,
    contextmanager,
    nullcontext,
    suppress,
)
from dataclasses import dataclass, field

import trio

from fence.drafts.commands import apply_draft, discard_files, finish
from fence.drafts.opening import OpenDraft, mounted_over, open_draft
from fence.execution import grants, runs, summary
from fence.execution.loans import Grant, Loan, lend
from fence.execution.program import Ending, Program
from fence.execution.request import Request, require_outside
from fence.owner.client import Owner
from fence.profiles import Hosts, Plan
from fence.terminal.progress import progress_bar
from vats.errors import CallError, FenceError
from vats.sandbox.programs import NotStarted, has_namespaces
from vats.tasks import background

_CLOSING_SECONDS = 15
_ENDING_SIGNALS = (signal.SIGINT, signal.SIGHUP)  # Unless they are ignored, as under `nohup`.

Note = Callable[[str, str], None]  # Takes a line for the owner, and its style.


async def execute(owner: Owner, request: Request, plan: Plan, hosts: Hosts, note: Note) -> int:
    """Gives the program's exit status. Raises only if it never started."""
    home, tasks = owner.home, await owner.tasks()
    for line in await runs.close_crashed(owner, tasks):
        note(line, "yellow")
    if request.name is not None:
        keys = [*request.things.values(), *filter(None, [request.folder])]
        await runs.require_name(owner, request.name, tasks, keys)
    granted = await grants.grants_for(owner, request, plan, [*hosts.hosts, *plan.hosts])
    name = request.name or runs.new_name(home, plan.name or request.command[0], tasks)
    if not home.has_run(name) and any(task["name"] == name for task in tasks):
        note(f"The task {name} is this run's from now on, and closes when it ends.", "yellow")
    async with runs.holding(home, name):
        run = _Run(owner, request, name, Program(owner, name, request, plan, hosts), note)
        heeded = [each for each in _ENDING_SIGNALS if signal.getsignal(each) != signal.SIG_IGN]
        with trio.open_signal_receiver(signal.SIGTERM, *heeded) as signals:
            async with run.task_open(), background() as nursery:
                nursery.start_soon(run.stop_if_signalled, signals)
                await run.lend(granted)
                await run.work()
        return await run.sum_up()


@dataclass
class _Run:
    owner: Owner
    request: Request
    name: str
    program: Program
    note: Note
    loans: list[Loan] = field(default_factory=list)
    start: int = 0  # Its entry in the ledger.
    has_new_draft: bool = False

    async def stop_if_signalled(self, signals: AsyncIterator[int]) -> None:
        """While the program runs, its jail takes the signals in place of this."""
        async for number in signals:
            if self.program.ending is None:
                raise NotStarted(f"stopped by {signal.Signals(number).name}")

    @asynccontextmanager
    async def task_open(self) -> AsyncIterator[None]:
        why = ""
        try:
            await self.owner.set_task(self.name, is_open=True)
            if self.request.brief is not None:
                await self.owner.set_brief(self.name, self.request.brief)
            yield
        except (FenceError, OSError) as error:
            if self.program.ending is None:
                why = str(error)
                raise
            self.note(f"fence: {error}", "yellow")
        finally:
            with trio.move_on_after(_CLOSING_SECONDS, shield=True):
                await self._close(why)

    async def _close(self, why_not_started: str) -> None:
        owner, ending = self.owner, self.program.ending
        for loan in self.loans:
            if not owner.governs(loan.key):
                with self._or_noted(f"loan {loan.id[:12]} of {loan.grant.name} is not revoked"):
                    await owner.revoke(loan.key)
        if self.start:
            with self._or_noted("its end is not on record"):
                status, why = (ending.status, ending.why) if ending else (None, why_not_started)
                await runs.record_ending(owner, self.name, status, why, [x.id for x in self.loans])
        with self._or_noted(f"the task {self.name} stays open until the next run"):
            await owner.set_task(self.name, is_open=False)
        if self.has_new_draft and ending is None:
            with self._or_noted("its draft is kept"):
                discard_files(owner.home, self.name)

    @contextmanager
    def _or_noted(self, so: str) -> Iterator[None]:
        """Once the program has run, nothing takes the place of its exit status."""
        try:
            yield
        except (FenceError, OSError) as error:
            self.note(f"fence: {error}; {so}", "yellow")

    async def lend(self, granted: Sequence[Grant]) -> None:
        """All at once, so that they share a commit."""
        lent: dict[int, Loan | FenceError] = {}

        async def lend_one(index: int) -> None:
            try:
                lent[index] = await lend(self.owner, granted[index], self.name, self.request.until)
            except FenceError as error:
                lent[index] = error

        async with trio.open_nursery() as nursery:
            for index in range(len(granted)):
                nursery.start_soon(lend_one, index)
        self.loans = [each for _, each in sorted(lent.items()) if isinstance(each, Loan)]
        for each in lent.values():
            if isinstance(each, FenceError):
                raise each
        ids = [loan.id for loan in self.loans]
        self.start = await runs.record(self.owner, "tenant", self._account(), ids)

    def _account(self) -> str:
        """Its command and all that it is given, but for the values of variables."""
        request = self.request
        return "\n".join(
            [
                f"{self.name}: {shlex.join(request.command)}",
                *(f"{x.grant.role} {x.grant.name}: loan {x.last_id[:12]}" for x in self.loans),
                *(f"--allow-read {path}" for path in request.read),
                *(f"--allow-write {path}" for path in request.write),
                *(f"--env {name}" for name in request.variables),
            ]
        )

    async def work(self) -> None:
        folder = next((loan for loan in self.loans if loan.grant.role == "folder"), None)
        async with self._draft_of(folder) if folder else nullcontext() as draft:
            if draft is None:
                self.note(f"Run {self.name}, with no folder.", "dim")
            granted = [loan.grant for loan in self.loans]
            for line in grants.warnings(self.owner, self.request, granted):
                self.note(line, "yellow")
            await self.program.run(self.loans, draft, self.note)

    @asynccontextmanager
    async def _draft_of(self, folder: Loan) -> AsyncIterator[OpenDraft]:
        async with AsyncExitStack() as stack:
            with _progress_if_slow("Making the draft") as progress:
                opening = open_draft(
                    self.owner, self.name, folder.key, progress=progress, mounts=has_namespaces()
                )
                draft = await stack.enter_async_context(opening)
            self.has_new_draft = draft.is_new
            require_outside(self.request.write, draft.folder)
            stack.enter_context(mounted_over(draft, self.request.read))
            less = ", less .env and other secret files" * grants.keeps_secrets_out(folder.grant)
            for line in (f"Run {self.name}, in a draft of {draft.folder}{less}.", *draft.notes):
                self.note(line, "dim")
            yield draft

    async def sum_up(self) -> int:
        ending, name = self.program.ending, self.name
        assert ending is not None
        if ending.why:
            self.note(f"The program was stopped: {ending.why}.", "yellow")
        has_own_net = any(x.grant.role == "net" and not x.grant.rules for x in self.loans)
        for line in summary.of_network(self.program.tally, with_flags=not has_own_net):
            self.note(line, "")
        with suppress(CallError):
            for line in await summary.of_things(self.owner, self.loans, self.start):
                self.note(line, "")
        with self._or_noted(f"see `fence diff {name}`"):
            await self._hand_over_draft(ending)
        return ending.status

    async def _hand_over_draft(self, ending: Ending) -> None:
        done = await finish(self.owner, self.name)
        lines = done.lines()
        if self.request.apply and not done.is_empty:
            try:
                if ending.status or ending.why:
                    raise FenceError("nothing was applied, since the program did not succeed")
                lines = (await apply_draft(self.owner, self.name, unattended=True)).lines()
            except FenceError as error:
                self.note(f"fence: {error}", "yellow")
        for line in lines:
            self.note(line, "")


@contextmanager
def _progress_if_slow(label: str) -> Iterator[Callable[[int, int], None]]:
    """The bar appears when it is first told of progress."""
    with ExitStack() as stack:
        bar = functools.cache(lambda: stack.enter_context(progress_bar(label)))
        yield lambda done, total: bar()(done, total)
