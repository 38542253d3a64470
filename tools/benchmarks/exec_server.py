"""For `tools/bench exec`: a server that answers at once, and a request such as Claude Code's."""

import json
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from vats.proxy.authority import Authority

DOWNLOAD_MB = 100
_MEGABYTE = os.urandom(1_000_000)
_EVENT = b'event: content_block_delta\ndata: {"delta": {"type": "text_delta", "text": "Yes"}}\n\n'


class _Instant(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def log_message(self, *_: object) -> None:
        pass

    def do_GET(self) -> None:
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % (DOWNLOAD_MB * 10**6))
        for _ in range(DOWNLOAD_MB):
            self.wfile.write(_MEGABYTE)

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        head = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked"
        self.wfile.write(b"%s\r\n\r\n%x\r\n%s\r\n0\r\n\r\n" % (head, len(_EVENT), _EVENT))


@contextmanager
def serving(authority_file: Path) -> Iterator[int]:
    """Over TLS, on the loopback port that it gives."""
    authority_file.write_bytes((authority := Authority()).certificate)
    with ThreadingHTTPServer(("127.0.0.1", 0), _Instant) as server:
        server.socket = authority.context("127.0.0.1").wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.server_port
        server.shutdown()


def claude_request(size: int) -> bytes:
    """A system prompt and 20 tools, which come to 70 KB, and then turns that each read 3 KB."""

    def text(lines: int) -> str:
        return "".join(f'{n:6}→    value = compute("{n}", 2)  # a note\n' for n in range(lines))

    def turn(id_: str) -> list[object]:
        use = {"type": "tool_use", "id": id_, "name": "Tool0", "input": {"file_path": "/a.py"}}
        result = {"type": "tool_result", "tool_use_id": id_, "content": text(55)}
        return [
            {"role": "assistant", "content": [{"type": "text", "text": text(2)}, use]},
            {"role": "user", "content": [result]},
        ]

    def encoded(value: object) -> bytes:
        return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode()

    fields = {f"field{n}": {"type": "string", "description": text(2)} for n in range(5)}
    tool = {"description": text(40), "input_schema": {"type": "object", "properties": fields}}
    messages = [{"role": "user", "content": [{"type": "text", "text": text(20)}]}]
    request = {
        "model": "any",
        "messages": messages,
        "system": [{"type": "text", "text": text(280), "cache_control": {"type": "ephemeral"}}],
        "tools": [{"name": f"Tool{n}", **tool} for n in range(20)],
        "max_tokens": 32000,
        "stream": True,
    }
    for n in range((size - len(encoded(request))) // len(encoded(turn("toolu_0")))):
        messages += turn(f"toolu_{n}")
    return encoded(request)
