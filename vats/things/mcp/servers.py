"""All the MCP servers of one vat. Each has a record, NAME.json, and a private home, NAME/."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

import trio

from vats.credentials import Secrets
from vats.errors import Failed
from vats.oauth.stored import forget
from vats.things.bare import Served
from vats.things.jailing import Jailer
from vats.things.mcp.options import CommandOptions, UrlOptions
from vats.things.mcp.record import McpRecord
from vats.things.mcp.refetching import old_packages_kept
from vats.things.mcp.thing import McpThing
from vats.things.options import Data, Details
from vats.things.records import Records


class Servers:
    def __init__(
        self,
        folder: Path,
        secrets: Secrets,
        never: tuple[Path, ...],
        patience: float,
        nursery: trio.Nursery,
        environment: Mapping[str, str] | None = None,
    ) -> None:
        """No jail ever shows what is in `never`."""
        self.folder, self.secrets, self.never = folder, secrets, never
        self.patience, self.nursery = patience, nursery
        self.jailer = Jailer(never, environment or {})
        self.records = Records(folder, McpRecord)
        self._things = {name: McpThing(self, name, r) for name, r in self.records.kept.items()}

    async def make(self, name: str, needs: Sequence[str]) -> None:
        """`needs` are a `McpRecord`, and the owner's `fetch_settings`, each as JSON."""
        thing = McpThing(self, name, McpRecord.model_validate_json(needs[0]))
        try:
            if thing.server.command:
                await thing.fetch(json.loads(needs[1]))
            await thing.accept((await thing.offer()).id)
        except BaseException:
            self.nursery.start_soon(thing.remove)
            raise
        self._things[name] = thing

    def find(self, name: str) -> Served | None:
        if (thing := self._things.get(name)) is None:
            return None
        return Served(thing.pinned(), thing.call, thing.take_journal, changing=thing)

    def details(self, name: str) -> Details:
        files = (self.folder / name).glob("*")
        own = {file.name: file for file in files if file.name != "tmp"}
        server, data = self._things[name].server, Data("its private home", dict(own))
        return Details(server.options(), data, unaccepted=server.unaccepted)

    async def change(
        self, name: str, options: CommandOptions | UrlOptions, needs: Sequence[str]
    ) -> None:
        """It has to start under the new options. Its tools stay as they were pinned."""
        old = self._things[name]
        if options.patience and old.server.offers is None:
            raise Failed(
                f"an earlier release pinned it; run `fence accept {old.server.title}` first"
            )
        host_variables = json.loads(needs[1]) if needs[1:] else {}
        new = McpThing(self, name, old.server.with_options(options, host_variables))
        new.notes = old.notes
        await old.program.stopped()
        try:
            if new.server.command == old.server.command:
                await new.take_over()
            else:
                with old_packages_kept(self.folder / name) as copy_written:
                    await new.fetch(json.loads(needs[0]))
                    copy_written()
                    await new.take_over()
        except BaseException:
            new.program.close()
            raise
        old.program.close()
        self._things[name] = new
        self._forget_sign_in(old.server)

    def remove(self, name: str) -> None:
        if (thing := self._things.pop(name, None)) is not None:
            self.records.remove(name)
            self._forget_sign_in(thing.server)
            self.nursery.start_soon(thing.remove)

    def _forget_sign_in(self, old: McpRecord) -> None:
        forget(self.secrets, old.settings, *(each.settings for each in self.records.kept.values()))
