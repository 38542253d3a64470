"""A run's program in its jail, with the proxy and the gateway as its only ways out."""

import json
import os
import signal
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from fence.drafts.opening import OpenDraft
from fence.execution import gateway, homes, runs, watch
from fence.execution.loans import Loan
from fence.execution.other_hosts import ProjectHosts
from fence.execution.request import Request
from fence.home.reach import home_dialer
from fence.owner.client import Owner
from fence.owner.proxying import lent_api, lent_hosts
from fence.profiles import Hosts, Plan
from vats.files import private_folder
from vats.interfaces import Values
from vats.proxy import Proxy, Tally
from vats.proxy.network import system_roots
from vats.sandbox.programs import (
    Isolation,
    JailedProgram,
    JailGrants,
    ProcessLimits,
    RunningProgram,
    has_namespaces,
    own_files,
    own_ports,
    real,
    running,
    shell_status,
    toolchains,
    within,
)
from vats.tasks import background

_LIMITS = ProcessLimits(memory=None, file_size=None, processes=2048, threads=16384)
_PROXY_PORT = 3128
_LOGIN_SCRIPT = Path("/etc/profile")
# They say how to show things, and hold nothing private.
_PASSED = ("TERM", "COLORTERM", "TERM_PROGRAM", "NO_COLOR", "FORCE_COLOR", "LANG", "LC_ALL", "TZ")


@dataclass(frozen=True)
class Ending:
    status: int
    why: str = ""  # If it was stopped.


@dataclass
class Program:
    owner: Owner
    name: str
    request: Request
    plan: Plan
    hosts: Hosts
    ending: Ending | None = None  # None until it has started.
    tally: Tally = field(default_factory=Tally)
    loan_ids: set[str] = field(default_factory=set)

    async def run(
        self, loans: Sequence[Loan], draft: OpenDraft | None, note: Callable[[str, str], None]
    ) -> None:
        home = self.owner.home
        self.loan_ids.update(loan.last_id for loan in loans)
        proxy = await self._proxy_for(loans, draft.folder if draft else self.request.cwd)
        self.tally = proxy.tally
        keys = {loan.grant.name: loan.key for loan in loans if loan.grant.role == "thing"}
        for line in (*self.plan.notes, *self.hosts.notes):
            note(line, "dim")
        with self._private_home(loans, note) as private_home:
            async with home_dialer(home) as dialer:
                things = gateway.Gateway(dialer, keys, home.results, proxy.ports)
                program = self._jailed(private_home, draft, proxy, things)
                async with running(program) as run:
                    self.ending = Ending(shell_status(-signal.SIGKILL))  # Should we fail.
                    await self._serve(run, loans, proxy, things)
                    self.ending = Ending(shell_status(await run.wait()), run.stopped)

    async def _serve(
        self, run: RunningProgram, loans: Sequence[Loan], proxy: Proxy, things: gateway.Gateway
    ) -> None:
        """Until the program ends or has to. Every stream and tunnel ends with this."""

        async def stop_when(reason: Callable[[], Awaitable[str]]) -> None:
            run.stop(await reason())
            nursery.cancel_scope.cancel()

        async with background() as nursery:
            nursery.start_soon(
                proxy.serve, {port: run.listeners[port] for port in proxy.ports}, run.admits
            )
            nursery.start_soon(things.serve, run.listeners, run.admits)
            nursery.start_soon(watch.tell_of_asks, self.owner, self.loan_ids, run.tell)
            for loan in loans:
                nursery.start_soon(stop_when, partial(watch.ended, self.owner, loan))
            if self.request.until:
                nursery.start_soon(stop_when, partial(watch.passed, self.request.until))
            await run.wait()

    async def _proxy_for(self, loans: Sequence[Loan], project: Path) -> Proxy:
        owner = self.owner
        apis = [
            await lent_api(owner, loan.grant.name, loan.key, loan.description)
            for loan in loans
            if loan.grant.description.base and owner.governs(loan.key)
        ]
        net = next(loan for loan in loans if loan.grant.role == "net")
        hosts = lent_hosts(owner, net.key, net.description)
        if net.grant.rules:  # Or it is the owner's own key, whose rules are all that there is.
            others = ProjectHosts(owner, project, self.name, self.request.ask, self.loan_ids)
            hosts = replace(hosts, others=others)
        environment, quiet = self.request.environment, self.plan.quiet_hosts
        [port] = own_ports([_PROXY_PORT])

        async def note(body: Values) -> None:
            await runs.record(owner, "note", json.dumps(body), [net.last_id])

        return Proxy(apis, hosts, environment, quiet, port, None, has_namespaces(), note)

    @contextmanager
    def _private_home(
        self, loans: Sequence[Loan], note: Callable[[str, str], None]
    ) -> Iterator[Path]:
        home, grants = self.owner.home, [loan.grant for loan in loans]
        if self.plan.name:
            path = homes.lasting_home(home, self.plan.name, self.request, grants)
            if not path.exists():
                note(f"Its home for these loans is new, and lasts: {path}", "dim")
            yield private_folder(path)
        else:
            with homes.throwaway_home(home, self.name) as path:
                yield path

    def _jailed(
        self, private_home: Path, draft: OpenDraft | None, proxy: Proxy, things: gateway.Gateway
    ) -> JailedProgram:
        request, home = self.request, self.owner.home
        folder, mounts = (draft.folder, draft.mounts) if draft else (None, ())
        home_inside = homes.INSIDE if has_namespaces() else private_home
        shown = [folder] if folder else [*request.read, *request.write]
        cwd = request.cwd if within(request.cwd, shown) else folder or home_inside
        never = [home.path, home.sockets]
        tools = toolchains(request.environment, folder or request.cwd)
        if folder and not has_namespaces():  # The draft does not cover the folder: it is elsewhere.
            copy = mounts[0].at
            cwd, tools = copy / cwd.relative_to(folder), tools.moved(folder, copy)
            never.append(folder)
        launch = self.plan.launch(
            request.command,
            home=private_home,
            home_inside=home_inside,
            folder=cwd,
            mcp_url=things.mcp_url,
        )
        files_in = own_files()
        certificates, command = files_in / "ca.pem", files_in / "bin/fence"
        variables = {
            **{name: value for name, value in request.environment.items() if name in _PASSED},
            **tools.environment,
            "PATH": f"{command.parent}{os.pathsep}{tools.environment['PATH']}",
            **({"FENCE_MCP_URL": things.mcp_url} if things.keys else {}),
            **proxy.variables(str(certificates), things.ports[1:]),
            **self.hosts.variables,
            **launch.variables,
            **request.variables,
        }
        files = {command: things.command()}
        # Some programs, such as wget, heed no variable, and trust only the system's file.
        trusted = [certificates, *(system_roots() if has_namespaces() else ())]
        files |= dict.fromkeys(trusted, proxy.certificates) if proxy.certificates else {}
        # It would reset the PATH in a login shell, which some agents run each command in.
        files |= {real(_LOGIN_SCRIPT): b""} if has_namespaces() and _LOGIN_SCRIPT.is_file() else {}
        read = (*request.read, *self.plan.read, *self.hosts.read)
        return JailedProgram(
            launch.command,
            variables,
            cwd,
            private_home,
            JailGrants(read, request.write, never=tuple(never)),
            _LIMITS,
            Isolation(
                mounts, (*proxy.ports, *things.ports), files, tools.paths, home_inside, files_in
            ),
            streams="ours",
        )
