"""A tenant in CPython against the same tenant in Monty, each in its jail."""

import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import trio

from benchmarks.rig import Figure
from benchmarks.timing import in_turn, ms, ratios
from fence.home.clock import local_now
from harness.tenants.engines import TenantSandbox, open_tenant_sandbox
from harness.tenants.family import Tenants
from vats.sandbox.pool import open_sandbox

_ROUNDS = 21
_REFILL_SECONDS = 0.5  # For a pool to replace the worker that a tenant used.


async def _tenant(sandbox: TenantSandbox, rest: float) -> float:
    async def run() -> None:
        ending = await Tenants(sandbox, local_now).run("6 * 7", {}, lambda _: None)
        assert ending.result == 42, ending

    took = await ms(run)
    await trio.sleep(rest)
    return took


def _processor_ms() -> float:
    """Of this process, and of the workers that have ended."""
    times = psutil.Process().cpu_times()
    return (time.process_time() + times.children_user + times.children_system) * 1000


async def _costs(opened, folder: Path, name: str) -> list[Figure]:
    async with opened(folder, 2) as sandbox:
        await _tenant(sandbox, 4 * _REFILL_SECONDS)
        held = sum(each.memory_info().rss for each in psutil.Process().children())
        began = _processor_ms()
        hurried = [await _tenant(sandbox, 0) for _ in range(_ROUNDS)]
        spent = _processor_ms() - began
    return [
        Figure(f"{name}: a tenant, straight after another", hurried, "ms"),
        Figure("  processor time, with its worker's start", [spent / _ROUNDS], "ms"),
        Figure("  memory of the workers at rest", [held / 1e6], "MB"),
    ]


async def _run(folder: Path) -> list[Figure]:
    async with open_tenant_sandbox(folder, 2) as cpython, open_sandbox(folder, 2) as monty:
        assert not cpython.no_jail, cpython.no_jail
        sides = (partial(_tenant, each, _REFILL_SECONDS) for each in (cpython, monty))
        ours, theirs = await in_turn(_ROUNDS, *sides)
    return [
        Figure("a warm tenant in CPython", ours, "ms"),
        Figure("  in Monty", theirs, "ms"),
        Figure("  CPython's time, over Monty's", ratios(ours, theirs), "", under=1),
        *await _costs(open_tenant_sandbox, folder, "CPython"),
        *await _costs(open_sandbox, folder, "Monty"),
    ]


def measure() -> Iterator[Figure]:
    with TemporaryDirectory() as folder:
        yield from trio.run(_run, Path(folder))
