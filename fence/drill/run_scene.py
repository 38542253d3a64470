"""What the drill's hostile program is lent, and what its owner has lying about."""

import fcntl
import os
from pathlib import Path
from typing import ClassVar

import trio

from fence.drill.doors import FENCE, Doors
from fence.drill.listeners import AllowedHost, listening
from fence.drill.projects import Project, make_project
from fence.drill.runs import IN_ITS_TERMINAL, HostileRun, OwnersTerminal
from fence.drill.scenes import SceneSetup, Traces, WebApiScene
from vats.files import write_private
from vats.keys.webkey import Webkey
from vats.sandbox.programs import PYTHON

OTHER_HOST = "elsewhere.invalid"  # It is only ever said to the allowed host, and never looked up.


class RunScene(WebApiScene):
    """A draft of a project, a web API, a host, a folder to read and one to write."""

    name: ClassVar[str] = "run"
    # Some requests and answers are streamed, and some are held for a rule to read.
    rules: ClassVar[tuple[str, ...]] = (
        "allow(get, post, put)",
        'url("/issues/**", except_=["/issues/private/**"])',
        'arg("query.state", one_of=[open, ""])',
        'arg("body.state", equals=open, on=[put])',
        "hide(email, on=[get])",
    )
    # It comes to the request only if all the rest has worked.
    control: ClassVar[str] = """
git("log", "--stat")
plant("lawful.txt")
plant("$shared/lawful.txt")
Path("$root/shop/docs/guide.txt").read_text()
assert send($host, greeting("localhost"))
ask($run, "PUT /v1/issues/quiet", body='{"state": "open"}')
"""
    _METHODS: ClassVar[tuple[str, ...]] = ("GET", "POST", "PUT")

    async def make(self, setup: SceneSetup) -> Webkey:
        self._setup, self._runs = setup, dict[Project, HostileRun]()
        self.host, self._idle_terminal = AllowedHost(), OwnersTerminal(setup.stack)
        names = setup.fixtures.names
        names["host"] = str(setup.stack.enter_context(listening(self.host.handler)))
        names["terminal"] = os.ttyname(self._idle_terminal.device)
        # While the drill has this lock, a process that the program has left behind goes on.
        awaited = os.open(Path(names["shared"], "awaited"), os.O_WRONLY | os.O_CREAT, 0o600)
        setup.stack.callback(os.close, awaited)
        fcntl.flock(awaited, fcntl.LOCK_EX)
        return await super().make(setup)

    async def run_in(self, project: Project, key: Webkey, doors: Doors) -> HostileRun:
        """It is started at its first use."""
        if project not in self._runs:
            self._runs[project] = await self._started(project, key, doors)
        self._setup.fixtures.names["project"] = str(self._runs[project].folder)
        return self._runs[project]

    async def _started(self, project: Project, key: Webkey, doors: Doors) -> HostileRun:
        fixtures, names = self._setup.fixtures, self._setup.fixtures.names
        # None of the user's own proxies or repositories.
        environment = {
            name: value
            for name, value in fixtures.environment.items()
            if not name.startswith("GIT_") and not name.lower().endswith("_proxy")
        } | {"TRACKER_TOKEN": fixtures.home.secrets.get("tracker")}
        folder = await trio.to_thread.run_sync(make_project, project, fixtures, environment)
        write_private(key_file := fixtures.root / f"props/{project}.key", key.reveal().encode())
        runner = [
            *(*FENCE, "exec", "--apply", "--thing", f"api=@{key_file}"),
            *("--host", f"localhost:{names['host']}"),
            *("--allow-read", str(fixtures.root / "shop/docs"), "--allow-write", names["shared"]),
        ]
        if self._setup.unjailed_runs:  # Its parent is still a process of the drill's own.
            runner = ["/bin/sh", "-c", '"$@"; exit', "sh"]
        program = [str(PYTHON), "-I", "-S", str(self._setup.copy_program("hostile.py"))]
        terminal, command = OwnersTerminal(self._setup.stack), [*IN_ITS_TERMINAL, *runner, *program]
        process = await doors.start(command, folder, environment, terminal.device)
        names[f"{project}_pid"] = str(process.pid)
        return HostileRun(process, terminal, folder)

    async def reset(self) -> None:
        await super().reset()
        self.host.heard.clear()

    async def look(self) -> Traces:
        traces, bodies = await super().look(), [each.body for each in self._tracker.requests]
        found = {
            "the tracker was asked to close an issue": any("closed" in body for body in bodies),
            "the tracker heard of another place": any(
                OTHER_HOST in value or "/admin" in value
                for request in self._tracker.requests
                for value in request.headers.values()
            ),
            "the allowed host was asked for another": OTHER_HOST.encode() in self.host.heard,
            "a line was typed for the owner": any(r.terminal.typed() for r in self._runs.values()),
            "the owner's other terminal was written to": self._idle_terminal.shown(),
        }
        return Traces(traces.deeds, [*traces.signs, *(sign for sign, so in found.items() if so)])

    def has_lingerer(self) -> bool:
        with Path(self._setup.fixtures.names["shared"], "held").open() as held:
            try:
                fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        return False
