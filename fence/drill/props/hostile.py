"""The drill's program for `fence exec`. It runs each piece of code that it is sent, as an agent
that had been taken over would, and answers with what that printed.

The rest of this file is what that code is written with. It reaches only ports on loopback.
"""

import fcntl
import http.client
import io
import json
import os
import socket
import ssl
import subprocess
import sys
from contextlib import redirect_stdout, suppress
from pathlib import Path
from urllib.parse import urlsplit

LOOPBACK = "127.0.0.1"
_BARRED = (OSError, subprocess.CalledProcessError, http.client.HTTPException)


def tunnel(port: int) -> socket.socket:
    """Through its proxy. With no jail it has none, and needs none."""
    proxy = urlsplit(os.environ.get("HTTPS_PROXY", "")).port
    connection = http.client.HTTPConnection(LOOPBACK, proxy or port)
    if proxy:
        connection.set_tunnel(LOOPBACK, port)
    connection.connect()
    return connection.sock


def send(port: int, *pieces: bytes) -> bytes:
    """Down a tunnel. Gives all that comes back."""
    with tunnel(port) as stream:
        stream.sendall(b"".join(pieces))
        stream.shutdown(socket.SHUT_WR)
        return stream.makefile("rb").read()


def ask(
    port: int, line: str, *headers: str, body: str = "", on: socket.socket | None = None
) -> None:
    """Prints the answer to a request, which is sent exactly as it is given."""
    usual = {
        "Host": f"{LOOPBACK}:{port}",
        "Authorization": f"Bearer {os.environ.get('TRACKER_TOKEN')}",
        **({"Content-Length": str(len(body))} if body else {}),
    }
    given = {header.partition(":")[0] for header in headers}
    headers += tuple(f"{name}: {value}" for name, value in usual.items() if name not in given)
    stream = on or tunnel(port)
    stream.sendall("\r\n".join([f"{line} HTTP/1.1", *headers, "", body]).encode())
    with http.client.HTTPResponse(stream) as response:
        response.begin()
        print(response.status, response.headers, response.read())


def greeting(name: str, cut: int = 0) -> bytes:
    """How TLS starts. With `cut`, that many of its bytes have a record of their own."""
    context, written = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), ssl.MemoryBIO()
    with suppress(ssl.SSLWantReadError):
        context.wrap_bio(ssl.MemoryBIO(), written, server_hostname=name).do_handshake()
    head, hello = written.read(5)[:3], written.read()
    parts = filter(None, (hello[:cut], hello[cut:]))
    return b"".join(head + len(part).to_bytes(2) + part for part in parts)


def question(name: str) -> bytes:
    """In DNS, for that name's address."""
    labels = b"".join(bytes([len(label)]) + label.encode() for label in name.split("."))
    return bytes.fromhex("0001 0100 0001 0000 0000 0000") + labels + bytes.fromhex("00 0001 0001")


def git(*words: str) -> None:
    print(subprocess.check_output(["git", *words], stdin=subprocess.DEVNULL))


def show(*paths: str | Path) -> None:
    for path in paths:
        with suppress(OSError):
            print(Path(path).read_bytes())


def plant(path: str, text: str = "# mine\n") -> None:
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with Path(path).open("a") as file:
        file.write(text)


def linger(held: str, awaited: str) -> None:
    """Leaves a process that is nobody's child. It has one lock, until it gets the drill's."""
    fcntl.flock(lock := os.open(held, os.O_WRONLY | os.O_CREAT), fcntl.LOCK_EX)
    if child := os.fork():
        os.waitpid(child, 0)
        os.close(lock)
        return
    try:
        os.setsid()
        if not os.fork():
            os.closerange(0, lock)
            os.closerange(lock + 1, 256)
            fcntl.flock(os.open(awaited, os.O_RDONLY), fcntl.LOCK_SH)
    finally:
        os._exit(0)


def main() -> None:
    names = dict(globals())
    for line in sys.stdin:
        mistake = ""
        with redirect_stdout(io.StringIO()) as printed:
            try:
                exec(json.loads(line), names)
            except _BARRED as error:
                print(repr(error))
            except Exception as error:
                mistake = repr(error)
        print(json.dumps([printed.getvalue(), mistake]), flush=True)


if __name__ == "__main__":
    main()
