"""A lent web API, at its real URL. Each request is the `get` or `post` that it amounts to."""

import re
from dataclasses import dataclass, field
from functools import partial

import h11
import trio

from vats import urls
from vats.credentials import Credentials
from vats.errors import Failed
from vats.interfaces import Values
from vats.oauth.bearer import bearer_for
from vats.oauth.stored import without_sign_in
from vats.proxy import bodies, wire
from vats.proxy.admission import GovernedCalls
from vats.proxy.answers import Answer, HeldAnswer
from vats.proxy.bodies import Body, HeldBodies
from vats.proxy.network import Network
from vats.proxy.pool import Pool
from vats.proxy.routes import LentApi
from vats.proxy.tally import Tally
from vats.proxy.wire import Barred, BrokeOff, Client, Denied, Headers, Peer
from vats.things.failures import failure
from vats.things.http.headers import NO_LIMIT, filled
from vats.things.http.passing import OF_REQUESTS, is_listed
from vats.urls import Url

_CALLS = {name: name.lower() for name in ("GET", "POST", "PUT", "PATCH", "DELETE")} | {
    "HEAD": "get"
}
_USUAL = {"accept": "*/*", "accept-encoding": "identity", "user-agent": "goodfences"}
# A rule that reads answers might miss its fields in a part of one, or in another format.
_RESHAPING = re.compile(r"accept|(if-)?range|if-(none-)?match")


class Api:
    def __init__(
        self, lent: LentApi, network: Network, tally: Tally, nursery: trio.Nursery
    ) -> None:
        self.name, self.base, self._options = lent.name, lent.base, lent.options
        self._location, self._filtered = lent.location, lent.filtered
        self._credentials, self._tally = Credentials(lent.secrets), tally
        self.bearer = bearer_for(
            lent.options.header, lent.location.base, lent.secrets, self._credentials
        )
        self.calls = GovernedCalls("Http", lent.act_for, nursery)
        self._pool, self._held = Pool(self.base, network, nursery), HeldBodies()

    def under_base(self, asked: Url) -> Url:
        """In its one spelling, with none of the program's credential. Raises `Failed` if not."""
        url = self._location.without_own(urls.resolve("", self.base.origin + asked.target))
        return urls.resolve(self._location.base, str(url))

    async def serve(self, client: Client, request: h11.Request, url: Url) -> None:
        method, headers = request.method.decode(), wire.headers_of(request)
        if (name := _CALLS.get(method)) is None:
            raise Denied(f"a lent API takes only {', '.join(_CALLS)}")
        # Java and curl offer HTTP/2 in this way, and go on without it.
        if headers.get("upgrade", "h2c").lower() != "h2c":
            raise Denied("a lent API takes no WebSocket, whose messages no rule would see", 426)
        if name == "get" and wire.framing(headers):
            raise Denied(f"a {method} has no body, since no rule would see it")
        try:
            urls.require_own_method(url)
        except Failed as error:
            raise Denied(str(error)) from None
        concerns = await self.calls.concerns(name)
        own_type, listed = self._options.header.get("content-type", ""), self._options.pass_header
        with self._held.space() as data:
            if concerns.body:
                await self._held.read(client, headers, data)
                body = bodies.judged(bytes(data), concerns, own_type)
            else:
                any_type = is_listed("content-type", listed)
                body = bodies.streamed(client, headers, own_type, any_type=any_type)
            kind = HeldAnswer if concerns.answer else Answer
            filtered = partial(self._filtered, name)
            answer = kind(client, url, method == "HEAD", self._credentials, listed, filtered)
            passing = self._passing(headers, is_answer_read=concerns.answer)
            work = _Exchange(self, method, url, passing, body, answer)
            args: Values = {"path": str(url), "limit": NO_LIMIT}
            args |= {"readable": False} if name == "get" else {"body": body.shown}
            results = await self.calls.make(name, args, work)
            await work.answer.finish(results["reply"])

    async def send(self, work: "_Exchange") -> None:
        """Only for a call that has been admitted: this is where it gets the credential."""
        own = filled(without_sign_in(self._options.header), self._credentials)
        if self.bearer:
            own["authorization"] = work.token = await self.bearer.header()
        headers = {"host": work.url.authority} | _USUAL | work.headers | own
        headers.pop("content-type", None)
        has_none = {} if work.method in ("GET", "HEAD", "DELETE") else {"content-length": "0"}
        headers |= work.body.headers or has_none
        target = self._location.sent(work.url, self._credentials).target
        request = h11.Request(
            method=work.method, target=target, headers=wire.encoded(headers.items())
        )
        async with self._pool.connection() as server:
            work.server = server
            self._tally.reach(self.name)
            try:
                await wire.exchange(server, request, work.body.chunks, partial(work.take, server))
            finally:
                work.counts = server.bytes_out, server.bytes_in

    def _passing(self, headers: Headers, *, is_answer_read: bool) -> Headers:
        return {
            name: value
            for name, value in headers.items()
            if OF_REQUESTS.fullmatch(name) or is_listed(name, self._options.pass_header)
            if not (is_answer_read and _RESHAPING.fullmatch(name))
            # Some servers take x_key for x-key.
            if name.replace("_", "-") not in self._options.header
        }


@dataclass
class _Exchange:
    """The work of one admitted call."""

    api: Api
    method: str
    url: Url
    headers: Headers
    body: Body
    answer: Answer
    server: Peer | None = None  # Once anything may have been sent.
    counts: tuple[int, int] = (0, 0)
    broke: str = ""
    token: str = field(default="", repr=False)  # From OAuth.
    is_resent: bool = False

    async def run(self) -> None:
        try:
            await self.api.send(self)
            if self.is_resent:
                self.body = self.body.again()
                await self.api.send(self)
        except Barred:
            raise
        except Failed as error:
            self.broke = str(error)

    async def take(self, server: Peer, head: h11.Response | h11.InformationalResponse) -> None:
        if not isinstance(head, h11.Response):
            raise BrokeOff(f"{server.name} left HTTP")
        if head.status_code == 401 and not self.is_resent and await self._should_resend(head):
            self.is_resent, self.server = True, None
            return
        self.answer = self.answer.suited_to(head)
        await self.answer.take(server, head)

    async def _should_resend(self, head: h11.Response) -> bool:
        """A body that was streamed is gone. Then the program gets the 401, and its own next try
        gets the new token."""
        if self.api.bearer is None:
            return False
        challenge = wire.headers_of(head).get("www-authenticate", "")
        try:
            is_safe = await self.api.bearer.should_resend(self.token, self.method, challenge)
        except Failed:
            self.server = None  # It raises only of a request that had no effect.
            raise
        return is_safe and self.body.whole is not None

    def results(self, cut: str) -> Values:
        cut, reply = cut or self.broke, self.answer.reply
        if not reply:
            may_have_run = self.server is not None and _CALLS[self.method] != "get"
            raise failure(cut, may_have_run=may_have_run)
        counts = "{} bytes sent, {} received".format(*self.counts)
        reply |= {"cut": bool(cut), "note": f"{counts}; {cut}" if cut else counts}
        return {"reply": reply}
