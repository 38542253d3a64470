"""Where a request says that it is going. No I/O."""

import h11

from vats import urls
from vats.errors import Failed
from vats.hosts import Endpoint, endpoint_of, read_endpoint
from vats.proxy.wire import Denied, headers_of
from vats.urls import PORTS, Url


def tunnel_target(request: h11.Request) -> Endpoint:
    try:
        if (to := read_endpoint(request.target.decode(), 0)).port:
            return to
    except Failed:
        pass
    raise Denied("CONNECT takes HOST:PORT", 400)


def request_target(request: h11.Request, scheme: str = "", to: Endpoint | None = None) -> Url:
    """With its path and query as they were written. `to` is where its connection already leads."""
    target, host = request.target.decode(), headers_of(request).get("host")
    try:
        if to is None or not target.startswith("/"):
            scheme, _, rest = target.partition("://")
            authority, slash, path = rest.partition("/")
            origin, target = urls.read_origin(scheme, authority), slash + path or "/"
        else:
            origin = urls.read_origin(scheme, str(to))
        named = read_endpoint(host, PORTS[origin.scheme]) if host else endpoint_of(origin)
    except Failed:
        raise Denied("the request's target or its Host is malformed", 400) from None
    if named != endpoint_of(origin) or to not in (None, named):
        raise Denied(f"this connection is for {to or endpoint_of(origin)}, and no other host")
    path, _, query = target.partition("?")
    return Url(origin.scheme, origin.host, origin.port, path, query)
