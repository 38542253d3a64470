"""The kind `http`."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from typing import Annotated, Self

from vats.errors import UsageError
from vats.oauth import options as flags
from vats.oauth.making import kept_for_header, require_no_authorization
from vats.oauth.options import OAuthClient
from vats.oauth.stored import SignIn
from vats.things import settings
from vats.things.bare import Kind
from vats.things.declaration import Declaration, Made, NewThing, VatResources
from vats.things.http.locations import Location, read_query, read_template
from vats.things.http.passing import read_name
from vats.things.options import Options, Param
from vats.typed_credentials import read_headers


def _in_lower_case(lines: Iterable[str]) -> dict[str, str]:
    return {name.lower(): value for name, value in read_headers(lines).items()}


URL = Param(
    "", "[URL]", "The base URL, whose path may have a {secret:NAME}. Without it, the public web."
)
HEADER = replace(
    settings.HEADER,
    metavar="'NAME: VALUE'",
    help="Sent with every request, like 'Authorization: Bearer {secret:github}'.",
    read=_in_lower_case,
    has_credentials=False,  # Its vat makes secrets of them, which go with the thing.
)
QUERY = Param(
    "--query",
    "NAME=VALUE",
    "Added to every request's query, like 'key={secret:maps}'.",
    read=read_query,
    redirects=True,
)
PASS_HEADER = Param(
    "--pass-header",
    "NAME",
    "Under `fence exec`, this header passes between the program and the API. It may end in *.",
    exact=read_name,
    redirects=True,
)
_QUERY, _PASSES = "?", "+"  # Start those of a maker's `needs` that are not headers.


@dataclass(frozen=True)
class HttpOptions(Options):
    header: Annotated[dict[str, str], HEADER] = field(default_factory=dict)
    query: Annotated[dict[str, str], QUERY] = field(default_factory=dict)
    pass_header: Annotated[list[str], PASS_HEADER] = field(default_factory=list)

    def needs(self, base: str) -> list[str]:
        """For `Maker.make`. The base is empty for the public web."""
        return [
            base,
            *(f"{name}: {value}" for name, value in self.header.items()),
            *(f"{_QUERY}{name}={value}" for name, value in self.query.items()),
            *(_PASSES + name for name in self.pass_header),
        ]

    @classmethod
    def from_needs(cls, needs: Sequence[str]) -> Self:
        """Those after the base."""
        return cls(
            _in_lower_case(each for each in needs if not each.startswith((_QUERY, _PASSES))),
            read_query(each[1:] for each in needs if each.startswith(_QUERY)),
            list(dict.fromkeys(read_name(each[1:]) for each in needs if each.startswith(_PASSES))),
        )


def serve(vat: VatResources) -> Kind:
    from httpcore2 import TrioBackend

    from vats.proxy.network import system_resolver
    from vats.things.http.apis import Apis

    network = system_resolver, TrioBackend()
    clock = partial(datetime.now, UTC)  # A server's Retry-After is by no clock that a test has set.
    return Apis(vat.folder, vat.secrets, *network, clock, vat.patience(), vat.nursery)


async def new(
    thing: NewThing,
    url: Annotated[str | None, URL] = None,
    headers: Annotated[list[str] | None, HEADER] = None,
    query: Annotated[list[str] | None, QUERY] = None,
    pass_header: Annotated[list[str] | None, PASS_HEADER] = None,
    oauth: Annotated[bool, flags.OAUTH] = False,
    client_id: Annotated[str | None, flags.CLIENT_ID] = None,
    client_secret: Annotated[str | None, flags.CLIENT_SECRET] = None,
    scope: Annotated[list[str] | None, flags.SCOPE] = None,
    issuer: Annotated[str | None, flags.ISSUER] = None,
    redirect_uri: Annotated[str | None, flags.REDIRECT_URI] = None,
    authorize_url: Annotated[str | None, flags.AUTHORIZE_URL] = None,
    token_url: Annotated[str | None, flags.TOKEN_URL] = None,
) -> Made:
    """A web API, behind a credential that no borrower sees."""
    if url is not None and not url.strip():  # An unset variable must not lend the whole web.
        raise UsageError("the URL is empty; leave it out if you mean the public web")
    options = HttpOptions(_in_lower_case(headers or []), read_query(query or []), pass_header or [])
    client = OAuthClient.typed(
        scope,
        client_id=client_id,
        client_secret=client_secret,
        issuer=issuer,
        redirect_uri=redirect_uri,
        authorize_url=authorize_url,
        token_url=token_url,
    )
    with ExitStack() as undone_on_failure:
        if oauth or client:
            if url is None:
                raise UsageError("OAuth is for a thing with a base URL")
            require_no_authorization(options.header)
            base = Location(read_template(url), {}).base
            sign_in = await thing.signed_in(SignIn(thing.name, base, False, client))
            value = undone_on_failure.enter_context(kept_for_header(thing.secrets, sign_in))
            options = replace(options, header=options.header | {"authorization": value})
        before = thing.secrets.names()
        await thing.make(options.needs(url or ""))
    warnings = [
        f"A credential that you typed is now the secret {secret}. Your shell's history may"
        " have it too; `fence secret set` avoids that."
        for secret in sorted({*thing.secrets.names()} - {*before})
    ]
    return Made("a web API" if url else "a reader of the public web", warnings=warnings)


KIND = Declaration("Http", serve, new, (HttpOptions,))
