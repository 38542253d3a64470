"""Which Python a tenant gets: CPython where the jail holds, and otherwise Monty, a subset."""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from importlib import resources
from pathlib import Path
from typing import TypeAlias

from harness.tenants.pipelining import pipelined
from vats.sandbox import cpython_engine, engine
from vats.sandbox.allowance import Allowance
from vats.sandbox.cpython_pool import CPythonPool, open_cpython
from vats.sandbox.engine import HostFunction, SandboxProgram
from vats.sandbox.pool import Sandbox, open_sandbox

TenantSandbox: TypeAlias = CPythonPool | Sandbox

_CPYTHON_PRELUDE, _MONTY_PRELUDE = (
    (resources.files("harness.tenants") / name).read_text(encoding="utf-8")
    for name in ("prelude.cpython", "prelude.monty")
)


@asynccontextmanager
async def open_tenant_sandbox(folder: Path, workers: int) -> AsyncIterator[TenantSandbox]:
    """`folder` and `workers` are as for `open_sandbox`."""
    async with open_cpython() as pool:
        if isinstance(pool, CPythonPool):
            yield pool
        else:
            async with open_sandbox(folder, workers) as sandbox:
                sandbox.no_jail = pool
                yield sandbox


async def run_tenant(
    sandbox: TenantSandbox,
    code: str,
    things: Mapping[str, object],
    host: Mapping[str, HostFunction],
    memory_bytes: int,
    allowance: Allowance,
    show: Callable[[str], None],
) -> object:
    """`things` are as `Stubs.outward` gives them."""
    inputs = {"_things": dict(things)}
    if isinstance(sandbox, CPythonPool):
        program = SandboxProgram(_CPYTHON_PRELUDE, inputs, pipelined(code), host, memory_bytes)
        return await cpython_engine.run(sandbox, program, allowance, show)
    prelude = _MONTY_PRELUDE + "".join(f"{name} = _wrap(_things[{name!r}])\n" for name in things)
    program = SandboxProgram(prelude, inputs, pipelined(code, eager=True), host, memory_bytes)
    return await engine.run(sandbox, program, allowance, show)
