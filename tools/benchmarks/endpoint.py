"""What the endpoint adds to a model's first token, against asking the same server directly."""

import json
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import openai

from benchmarks.rig import Figure, new_rig

ROUNDS = 40


class _Instant(BaseHTTPRequestHandler):
    """No model: it answers at once, so that all the time is ours."""

    def log_message(self, *_: object) -> None:
        pass

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        chunk = {"choices": [{"index": 0, "delta": {"content": "Yes."}, "finish_reason": "stop"}]}
        self.wfile.write(f"HTTP/1.0 200 OK\r\n\r\ndata: {json.dumps(chunk)}\n\n".encode())


def _first_token(client: openai.OpenAI, key: str) -> float:
    message = {"role": "user", "content": "Ready?", "things": {"mower": key}}
    began = time.perf_counter()
    stream = client.chat.completions.create(model="any", messages=[message], stream=True)
    times = [time.perf_counter() for chunk in stream if chunk.choices[0].delta.content]
    return (times[0] - began) * 1000


@contextmanager
def instant_model() -> Iterator[str]:
    with ThreadingHTTPServer(("127.0.0.1", 0), _Instant) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/v1"
        server.shutdown()


def measure() -> Iterator[Figure]:
    with instant_model() as url, new_rig() as rig:
        rig.fence("up", "--detach", "--model", "instant", "--base-url", url)
        key = rig.fence("lend", "mower", "--rule", "within(10)")
        page = json.loads(rig.fence("status", "--json"))["page"]
        direct = openai.OpenAI(base_url=url, api_key="none")
        fenced = openai.OpenAI(base_url=f"{page}/v1", api_key=rig.fence("api-key"))
        added = [_first_token(fenced, key) - _first_token(direct, "") for _ in range(ROUNDS)]
    yield Figure("the endpoint adds to the first token", added, "ms", under=50)
