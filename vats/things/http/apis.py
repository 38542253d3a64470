"""All the web things of one vat. Each is a small record, NAME.json, of a base URL and headers."""

from collections.abc import Callable, Sequence
from datetime import datetime
from pathlib import Path

import httpcore2
import trio
from pydantic import BaseModel

from vats.credentials import Credentials, Secrets, mentioned
from vats.errors import Failed
from vats.oauth.bearer import bearer_for
from vats.oauth.stored import forget, without_sign_in
from vats.rpc import schemas
from vats.things.bare import Served
from vats.things.http.exchange import Connections
from vats.things.http.headers import filled, owners_headers
from vats.things.http.kind import HttpOptions
from vats.things.http.locations import Location, read_template
from vats.things.http.passing import is_credential
from vats.things.http.public import PublicOnly, Resolver
from vats.things.http.thing import Http
from vats.things.options import Data, Details
from vats.things.records import Records
from vats.typed_credentials import with_secrets


class _HttpRecord(BaseModel):
    base: str  # A `Location.template`.
    headers: dict[str, str]
    query: dict[str, str] = {}
    pass_header: list[str] = []


class Apis:
    def __init__(
        self,
        folder: Path,
        secrets: Secrets,
        resolver: Resolver,
        connector: httpcore2.AsyncNetworkBackend,
        clock: Callable[[], datetime],
        patience: float,
        nursery: trio.Nursery,
    ) -> None:
        """`patience` is the governor's, in seconds."""
        self._secrets, self._nursery = secrets, nursery
        self._resolver, self._connector = resolver, connector
        self._clock, self._patience = clock, patience
        self._apis: dict[str, Http] = {}
        self._records = Records(folder, _HttpRecord)
        for name, record in self._records.kept.items():
            self._open(name, record)

    def make(self, name: str, needs: Sequence[str]) -> None:
        """`needs` are as `HttpOptions.needs` gives them."""
        if name in self._apis:  # Its governor has pinned the base, and checks rules against it.
            raise Failed("a web thing's base URL cannot be changed; make another")
        self._keep(
            name, read_template(needs[0] if needs else ""), HttpOptions.from_needs(needs[1:])
        )

    def details(self, name: str) -> Details:
        kept = self._records.kept[name]
        typed = [each for each in self._secrets.names() if each.startswith(_prefix(name))]
        data = Data("its typed credentials", {n: self._secrets.files.stored(n) for n in typed})
        return Details(HttpOptions(kept.headers, kept.query, kept.pass_header), data, kept.base)

    async def change(self, name: str, options: HttpOptions, needs: Sequence[str]) -> None:
        old, before = self._apis[name], self._records.kept[name]
        self._keep(name, before.base, HttpOptions.from_needs(options.needs(before.base)[1:]))
        self._forget_sign_in(before)
        await old.close()

    def _keep(self, name: str, base: str, options: HttpOptions) -> None:
        lines = [f"{key}: {value}" for key, value in options.header.items()]
        headers, credentials = (
            owners_headers(lines, has_base=bool(base)),
            Credentials(self._secrets),
        )
        if not base and (options.query or options.pass_header):
            raise Failed("--query and --pass-header are for a thing with a base URL")
        filled(without_sign_in(headers), credentials)  # So that a missing secret is told now.
        credentials.fill(" ".join([base, *options.query.values()]))
        headers, query = (
            with_secrets(_prefix(name), each, self._secrets, are_headers=True)
            for each in (headers, options.query)
        )
        has_secret = mentioned(" ".join([base, *headers.values(), *query.values()]))
        if has_secret and (own := next(filter(is_credential, options.pass_header), None)):
            raise Failed(f"a program's {own} cannot pass to an API that gets your credential")
        record = _HttpRecord(
            base=base, headers=headers, query=query, pass_header=options.pass_header
        )
        self._records.put(name, record)
        self._open(name, record)

    def find(self, name: str) -> Served | None:
        if (api := self._apis.get(name)) is None:
            return None
        return Served(
            schemas.builtin("Http" if api.base else "Web"), api, api.take_journal, api.base
        )

    def remove(self, name: str) -> None:
        """The secrets that were made for it go too."""
        if (api := self._apis.pop(name, None)) is not None:
            api.removed = True
            self._nursery.start_soon(api.close)
            record = self._records.kept[name]
            self._records.remove(name)
            self._forget_sign_in(record)
            for secret in self._secrets.names():
                if secret.startswith(_prefix(name)):
                    self._secrets.remove(secret)

    def _forget_sign_in(self, old: _HttpRecord) -> None:
        forget(self._secrets, old.headers, *(each.headers for each in self._records.kept.values()))

    def _open(self, name: str, record: _HttpRecord) -> None:
        location = Location(record.base, record.query)
        network = self._connector if record.base else PublicOnly(self._resolver, self._connector)
        credentials, connections = Credentials(self._secrets), Connections(network)
        bearer = bearer_for(record.headers, location.base, self._secrets, credentials)
        self._apis[name] = Http(
            location, record.headers, credentials, connections, self._clock, self._patience, bearer
        )


def _prefix(name: str) -> str:
    """Of the secrets that are made for that thing."""
    return f"http-{name}."
