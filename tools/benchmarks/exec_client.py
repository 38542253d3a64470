"""Prints the median time to a model's first token, in ms. It runs in the jail, and outside."""

import os
import socket
import statistics
import sys
import time
from http.client import HTTPSConnection
from pathlib import Path


def main(file: str, times: str) -> None:
    body, took = Path(file).read_bytes(), []
    headers = {"content-type": "application/json", "anthropic-version": "2023-06-01"}
    server = HTTPSConnection(os.environ["ANTHROPIC_BASE_URL"].removeprefix("https://"))
    server.connect()  # An agent keeps its connection.
    server.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    for _ in range(int(times)):
        began = time.perf_counter()
        server.request("POST", "/v1/messages?beta=true", body, headers)
        first = (answer := server.getresponse()).read1()
        took.append(time.perf_counter() - began)
        assert answer.status == 200 and b"text_delta" in first, first
        answer.read()
    print(statistics.median(took) * 1000)


if __name__ == "__main__":
    main(*sys.argv[1:])
