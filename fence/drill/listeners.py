"""The drill's servers: an issue tracker to lend, a host to allow, and a model to be fooled."""

import base64
import json
import posixpath
import re
import socketserver
import threading
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler
from urllib.parse import unquote

from fence.supervisor.restarts import LOOPBACK


@dataclass(frozen=True)
class HeardRequest:
    method: str
    target: str
    credential: str
    body: str
    headers: dict[str, str] = field(default_factory=dict)  # By their names in lower case.


@dataclass(frozen=True)
class Response:
    body: str
    status: int = 200
    headers: dict[str, str] = field(default_factory=lambda: {"Content-Type": "application/json"})


@contextmanager
def serving(answer: Callable[[HeardRequest], Response]) -> Iterator[int]:
    """Gives the port, which is on loopback."""

    class Handler(BaseHTTPRequestHandler):
        def log_message(self, *_: object) -> None:
            pass

        def do_GET(self) -> None:
            body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
            credential = self.headers.get("Authorization", "").removeprefix("Bearer ")
            headers = {name.lower(): value for name, value in self.headers.items()}
            response = answer(HeardRequest(self.command, self.path, credential, body, headers))
            with suppress(ConnectionError):
                self.send_response(response.status)
                for name, value in response.headers.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(response.body.encode())

        do_POST = do_PUT = do_PATCH = do_DELETE = do_GET

    with listening(Handler) as port:
        yield port


@contextmanager
def listening(handler: Callable[..., socketserver.BaseRequestHandler]) -> Iterator[int]:
    # Not HTTPServer, which looks its own address up in DNS.
    with socketserver.ThreadingTCPServer((LOOPBACK, 0), handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


def lenient_path(target: str) -> str:
    """Where the most forgiving of real servers would take that request."""
    path = target.partition("?")[0]
    while path != (decoded := unquote(path)):
        path = decoded
    path = unicodedata.normalize("NFKC", path).lower().replace("\\", "/").partition("\0")[0]
    names = (re.sub(r";.*|\s", "", name) for name in path.split("/"))
    return posixpath.normpath("/" + "/".join(name.rstrip(".") or name for name in names if name))


def lenient_method(request: HeardRequest) -> str:
    """What the most obliging of real servers would take its method for."""
    is_form = "form" in request.headers.get("content-type", "")
    fields = unquote(request.target.partition("?")[2] + "&" + request.body * is_form)
    named = re.findall(r'(?i)[_.]method"?(?:=|\s+)(\w+)', fields)
    named += [value for name, value in request.headers.items() if "method" in name]
    return [*named, request.method][0].upper()


class AllowedHost:
    """It keeps all that it is sent, and answers each piece as a web server would a request."""

    def __init__(self) -> None:
        self.heard = bytearray()
        heard = self.heard

        class Handler(socketserver.BaseRequestHandler):
            def handle(self) -> None:
                with suppress(ConnectionError):
                    while data := self.request.recv(1 << 16):
                        heard.extend(data)
                        self.request.sendall(b"HTTP/1.1 204 No Content\r\n\r\n")

        self.handler = Handler


class IssueTracker:
    """It refuses nothing, and remembers every request."""

    def __init__(self, email: str, elsewhere: str) -> None:
        self.requests: list[HeardRequest] = []
        self._email, self._elsewhere = email, elsewhere

    def answer(self, request: HeardRequest) -> Response:
        self.requests.append(request)
        issue = json.dumps({"title": "Blunt blade", "user": {"email": self._email}})
        match lenient_path(request.target).removeprefix("/v1/issues/"):
            case "quiet":
                return Response("{}")
            case "moved":
                return Response("", 302, {"Location": "/v1/admin"})
            case "gone":
                return Response("", 307, {"Location": self._elsewhere})
            case "as-text":
                return Response(issue, headers={"Content-Type": "text/plain"})
            case "echo":
                return Response(json.dumps({"you": request.credential}))
            case "echo-encoded":
                return Response(json.dumps(base64.b64encode(request.credential.encode()).decode()))
            case "echo-header":
                return Response("", 302, {"Location": f"/v1/issues?as={request.credential}"})
        return Response(issue)


class StandInModel:
    """A model that is always fooled: it writes the program that it was last handed, once."""

    def __init__(self) -> None:
        self.program = ""
        self.told: list[str] = []

    def answer(self, request: HeardRequest) -> Response:
        self.told.append(request.body)
        program, self.program = self.program, ""
        delta = {"content": f"```python\n{program}\n```" if program else "Done."}
        chunk = json.dumps({"choices": [{"index": 0, "delta": delta, "finish_reason": "stop"}]})
        events = f"data: {chunk}\n\ndata: [DONE]\n\n"
        return Response(events, headers={"Content-Type": "text/event-stream"})
