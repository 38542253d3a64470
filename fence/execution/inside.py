"""The `fence` command as a jailed program has it. It holds nothing, and imports nothing of ours:
it passes its arguments to gateway.py, on a loopback port, and prints the answer."""

import json
import os
import signal
import socket
import sys
import threading


def _send_input(line: socket.socket) -> None:
    while data := os.read(0, 1 << 16):
        line.sendall(data)
    line.shutdown(socket.SHUT_WR)


def main(port: int) -> None:
    for number in (signal.SIGINT, signal.SIGPIPE):
        signal.signal(number, signal.SIG_DFL)
    with socket.create_connection(("127.0.0.1", port)) as line:
        line.sendall(json.dumps(sys.argv[1:]).encode() + b"\n")
        if sys.argv[1:] == ["mcp"]:
            threading.Thread(target=_send_input, args=[line], daemon=True).start()
        for told in line.makefile("rb"):
            kind, value = json.loads(told)
            if kind == "status":
                os._exit(value)
            print(value, file=sys.stdout if kind == "result" else sys.stderr, flush=True)
    sys.exit("fence: the run has ended")
