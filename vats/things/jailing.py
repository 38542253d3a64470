"""Runs an MCP server or a job in the jail that suits it, with the proxy as its way out.

That is bubblewrap's where it can be had. Landlock's is for other machines, and for the grants that
only it can keep to. On macOS it is always Seatbelt.
"""

from collections import Counter
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import trio

from vats.errors import CallError
from vats.sandbox.programs import (
    Isolation,
    JailedProgram,
    JailGrants,
    Mount,
    RunningProgram,
    has_namespaces,
    is_landlock_tighter,
    own_files,
    own_ports,
    real,
    running,
    why_no_isolation,
    why_no_jail,
    within,
)
from vats.tasks import background

if TYPE_CHECKING:
    from vats.proxy import Refusal
    from vats.proxy.routes import Note

_PROXY_PORT = 31280  # One that a program's own tests are unlikely to want.
_THE_JAILS_OWN = (Path("/dev"), Path("/proc"))
_MOST_NAMED = 3
_SECONDS_TO_NOTE = 2


def why_unjailable(*, hosts: Sequence[str] = (), net: bool = False) -> str:
    """Why this machine has no jail for a thing with these options. Empty if it has."""
    if hosts:
        missing = why_no_isolation()
        needs = "--host needs bubblewrap's jail, and " * has_namespaces()
        return f"{needs}{missing}" if missing else ""
    return why if (why := why_no_jail()) and (net or why_no_isolation()) else ""


@dataclass(frozen=True)
class JailedRun:
    process: RunningProgram
    refused: "Counter[Refusal]"

    def refusals(self, before: "Counter[Refusal] | None" = None) -> str:
        """What the proxy has refused it since `before`, a copy of `refused`, and the remedy."""
        new = list(self.refused - (before or Counter()))
        flags = dict.fromkeys(each.flag for each in new[:_MOST_NAMED] if each.flag)
        said = ", ".join(each.why for each in new[:_MOST_NAMED])
        said += f", and {len(new) - _MOST_NAMED} more" if len(new) > _MOST_NAMED else ""
        return said + (f": its owner can add {' '.join(flags)}" if flags else "")


@dataclass(frozen=True)
class Jailer:
    """What a vat has for jailing its things' programs."""

    closed: Sequence[Path]  # The home.
    environment: Mapping[str, str]  # The owner's: their own proxy, and whom they trust.

    @asynccontextmanager
    async def running(
        self,
        program: JailedProgram,
        hosts: Sequence[str],
        note: "Note",
    ) -> AsyncIterator[JailedRun]:
        """`note` is told of each tunnel before it opens, and of why the program was stopped."""
        from vats.proxy import ListedHosts, Proxy  # The command line needs only the rest.

        # With no hosts it admits nothing, and serves to name what the program wanted.
        environment = self.environment if hosts else {}
        listed, [port] = ListedHosts(hosts, note), own_ports([_PROXY_PORT])
        proxy = Proxy((), listed, environment, port=port, own_loopback=has_namespaces(), note=note)
        walls = program.walls
        isolates = await trio.to_thread.run_sync(self._suits_isolation, walls)
        if walls and (hosts or isolates):
            certificates = own_files() / "ca.pem"
            files = {certificates: proxy.certificates} if proxy.certificates else {}
            program = replace(
                program,
                environment={**proxy.variables(str(certificates)), **program.environment},
                isolation=Isolation(
                    self._overlays(walls),
                    proxy.ports,
                    files,
                    files_in=certificates.parent,
                    needs_tmp=False,
                ),
            )
        async with running(program) as process, background() as nursery:
            if program.isolation:
                nursery.start_soon(proxy.serve, process.listeners, process.admits)
            try:
                yield JailedRun(process, proxy.tally.refused)
            finally:
                if process.stopped:
                    with trio.move_on_after(_SECONDS_TO_NOTE, shield=True), suppress(CallError):
                        await note({"stopped": process.stopped})

    def _suits_isolation(self, walls: JailGrants | None) -> bool:
        if walls is None or walls.net or why_no_isolation():
            return False
        if not has_namespaces():
            return True
        # In a folder that holds the home, bubblewrap would let it list and make more files than
        # Landlock does. And it has devices and processes of its own.
        granted = [real(path) for path in (*walls.read, *walls.write)]
        is_wide = any(within(real(path), granted) for path in self.closed)
        is_special = is_wide or any(within(path, _THE_JAILS_OWN) for path in granted)
        return not (is_special or is_landlock_tighter()) or bool(why_no_jail())

    def _overlays(self, walls: JailGrants) -> tuple[Mount, ...]:
        """For what is read and has files hidden in it. A mount over a hidden file is lost when an
        editor replaces the file, and an overlay's whiteout is not."""
        if not has_namespaces():
            return ()
        above = {folder for path in {*walls.never} - {*self.closed} for folder in path.parents}
        return tuple(Mount(path, path, "scratch") for path in walls.read if path in above)
