"""What a governed call cannot do without: two hops of pycapnp, and a sync of the disk."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from itertools import count
from pathlib import Path

import trio

from benchmarks.rig import Figure, Rig
from benchmarks.timing import in_turn, median_ms
from vats.ledger.entries import Changes, Entry, sha256, timestamp
from vats.ledger.sqlite import SqliteStore

_ROUNDS, _TIMES = 15, 200
_PAGE = bytes(4096)


def measure_in(rig: Rig) -> Iterator[Figure]:
    with ExitStack() as stack:

        def start(*arguments: object) -> subprocess.Popen[str]:
            command = [sys.executable, Path(__file__).with_name("bare_capnp.py"), *arguments]
            pipe = subprocess.PIPE
            child = stack.enter_context(
                subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True)
            )
            stack.callback(child.kill)
            assert child.stdout.readline()
            return child

        async def calls(client: subprocess.Popen[str]) -> float:
            print(_TIMES, file=client.stdin, flush=True)
            return float(client.stdout.readline())

        async def sync() -> None:
            os.pwrite(log.fileno(), _PAGE, 0)
            getattr(os, "fdatasync", os.fsync)(log.fileno())

        async def commits() -> None:
            now, loan = timestamp(datetime.now(UTC)), sha256("loan")
            call = Entry("call", now, "id", "mower", loan, seq=next(seqs), hash=loan, previous=loan)
            outcome = replace(call, kind="outcome", seq=next(seqs), call=call.seq)
            store.write(Changes(states={loan: {"used": call.seq}}).add(call, "{}"), sync=True)
            store.write(Changes().add(outcome, "[]"), sync=False)

        store, seqs = SqliteStore(rig.home.path / "floor.sqlite", create=True), count(1)
        stack.callback(store.close)
        thing, relay = rig.home.socket("bare"), rig.home.socket("bare-relay")
        start("serve", thing)
        start("serve", relay, thing)
        log = stack.enter_context((rig.home.path / "synced").open("wb"))
        sides = {
            "floor: a call in bare pycapnp": partial(calls, start("call", thing)),
            "floor: the same through a bare relay": partial(calls, start("call", relay)),
            "floor: rewriting one page, and syncing it": partial(median_ms, sync, _TIMES),
            "floor: a call's two commits, in SQLite": partial(median_ms, commits, _TIMES),
        }
        for name, samples in zip(sides, trio.run(in_turn, _ROUNDS, *sides.values()), strict=True):
            yield Figure(name, samples, "ms")
