"""A proxy in the test's own process, on a made-up internet whose every address is on loopback."""

import json
import socket
import ssl
from contextlib import asynccontextmanager
from datetime import UTC, datetime

import h11
import httpx2
import trio

from fence.owner.proxying import lent_api, lent_hosts
from support.web_apis import KEY, new_api
from support.world import lend
from vats.proxy import Proxy
from vats.proxy.authority import Authority
from vats.proxy.network import Network
from vats.proxy.wire import Peer, headers_of
from vats.tasks import background
from vats.things.http.kind import HttpOptions

PUBLIC = "93.184.216.34"  # Never connected to: see `Internet.connect`.
WORLD = Authority()  # Signs the servers' certificates.


class Internet:
    """Each connection is one to the test's server for that port."""

    def __init__(self, folder, ports, names=None, **environment):
        self.ports, self.names, self.looked_up, self.connected = ports, names or {}, [], []
        (roots := folder / "roots.pem").write_bytes(WORLD.certificate)
        environment["SSL_CERT_FILE"] = str(roots)
        self.network = Network(environment, self.resolve, self.connect)

    async def resolve(self, host):
        self.looked_up.append(host)
        return self.names.get(host, [PUBLIC])

    async def connect(self, address, port):
        self.connected.append((address, port))
        if port not in self.ports:
            raise ConnectionRefusedError
        return await trio.open_tcp_stream("127.0.0.1", self.ports[port])


async def api(owner, base, *rules, **options):
    """Its key, and what a proxy is given of it."""
    owner.home.secrets.put("api", KEY)
    options = HttpOptions(**({"header": {"x-api-key": "{secret:api}"}} | options))
    return await loan_of(owner, await new_api(owner, *options.needs(base)), *rules)


async def loan_of(owner, key, *rules):
    key = await lend(owner, key, *rules)
    return key, await lent_api(owner, "api", key, await owner.describe(key))


async def net(owner, *rules):
    key = await lend(owner, await owner.new("net", f"net{datetime.now(UTC):%f}"), *rules)
    return key, lent_hosts(owner, key, await owner.describe(key))


async def entries(owner, key):
    loan = (await owner.describe(key)).loans[-1].id if not isinstance(key, str) else key
    return [each async for page in owner.ledger(loan=loan) for each in page]


async def outcome(owner, key, index=-1):
    """Of a call that may not have ended yet."""
    with trio.fail_after(30):
        while not (entry := (await entries(owner, key))[index]).outcome:
            await trio.sleep(0.01)
    return json.loads(entry.answer)


class Inside:
    """What a jailed program has."""

    def __init__(self, proxy, listeners):
        self.proxy, self.tally = proxy, proxy.tally
        self.ports = {port: each.socket.getsockname()[1] for port, each in listeners.items()}
        self.trust = ssl.create_default_context(cadata=proxy.certificates.decode())
        self.trust.verify_flags |= ssl.VERIFY_X509_STRICT
        url = f"http://127.0.0.1:{self.ports[proxy.port]}"
        self.http = httpx2.AsyncClient(proxy=url, verify=self.trust, trust_env=False, timeout=60)

    async def stream(self, port=None):
        return await trio.open_tcp_stream("127.0.0.1", self.ports[port or self.proxy.port])

    async def says(self, data, port=None, stream=None):
        """The status, headers and body of the answer to those very bytes."""
        peer = Peer(stream or await self.stream(port), "the proxy", is_server=True)
        method = "CONNECT" if data.startswith(b"CONNECT") else "GET"
        peer.http.send(h11.Request(method=method, target="/", headers=[("host", "x")]))
        peer.http.send(h11.EndOfMessage())
        await peer.stream.send_all(data)
        head, self.last = await peer.event(), peer.stream
        if method == "CONNECT" and head.status_code == 200:
            return 200, {}, peer.http.trailing_data[0]
        return head.status_code, headers_of(head), b"".join([each async for each in peer.body()])

    async def tunnel(self, to):
        assert (await self.says(f"CONNECT {to} HTTP/1.1\r\nHost: {to}\r\n\r\n".encode()))[0] == 200
        return self.last

    async def refusal(self, to):
        status, _, body = await self.says(f"CONNECT {to} HTTP/1.1\r\nHost: {to}\r\n\r\n".encode())
        return status, json.loads(body or b"{}")


@asynccontextmanager
async def proxied(internet, apis=(), hosts=None, **options):
    proxy = Proxy(apis, hosts, network=internet.network, **options)
    listeners = {
        port: trio.SocketListener(trio.socket.from_stdlib_socket(socket.create_server(LOOPBACK)))
        for port in proxy.ports
    }
    async with background() as nursery:
        nursery.start_soon(proxy.serve, listeners)
        async with (inside := Inside(proxy, listeners)).http:
            with trio.fail_after(120):
                yield inside
    for each in listeners.values():
        await each.aclose()


LOOPBACK = ("127.0.0.1", 0)


def client_hello(name):
    outgoing, context = ssl.MemoryBIO(), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    try:
        context.wrap_bio(ssl.MemoryBIO(), outgoing, server_hostname=name).do_handshake()
    except ssl.SSLWantReadError:
        return outgoing.read()


async def rest_of(stream):
    data = b""
    try:
        async for chunk in stream:
            data += chunk
    except trio.BrokenResourceError:
        pass
    return data
