"""Runs a scripted rule's `check(call, state)`. Whatever goes wrong in it is an error that says why.

Each run has a fresh interpreter, so a script remembers nothing but its `state`. Scripts are the
owner's own, so they share worker processes, which tenants never do.
"""

import json
from contextlib import suppress
from importlib import resources
from pathlib import Path
from typing import NoReturn

import trio

from vats.errors import UsageError
from vats.interfaces import Values
from vats.keys.redact import redact
from vats.sandbox import engine
from vats.sandbox.allowance import Allowance, LimitPassed, TenantLimits
from vats.sandbox.pool import Sandbox, open_sandbox

LIMITS = TenantLimits(
    compute_seconds=1, wall_seconds=5, memory_bytes=64 << 20, output_bytes=64 << 10, host_calls=100
)
MAX_STATE_BYTES = 64 << 10
_AT_ONCE = 4
_RUNS_A_WORKER = 1000
_PRELUDE = (resources.files("vats.sandbox") / "check.monty").read_text(encoding="utf-8")


class Checker:
    """Runs scripted rules for the governor."""

    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox, self._room = sandbox, trio.CapacityLimiter(_AT_ONCE)

    async def load(self, source: str) -> None:
        """Run its top level alone, to find early what this Python cannot."""
        await self._run(f"{source}\nNone", {})

    async def verdict(self, source: str, method: str, args: Values, state: str) -> Values:
        inputs = {"_0method": method, "_0args": args, "_0state": state}
        match await self._run(f"{source}\n_0verdict(check)", inputs):
            case ("allows", str(new_state)):
                return {"state": _checked_state(new_state)}
            case ("asks", str(why), str(new_state)):
                return {"question": _said(why, "asks"), "state": _checked_state(new_state)}
            case ("refuses", str(error), new_state):
                verdict: Values = {"refusal": _said(error, "refused")}
                with suppress(UsageError):  # Its state is needed only if the owner waives this.
                    if isinstance(new_state, str):
                        verdict["state"] = _checked_state(new_state)
                return verdict
            case ("returns", str(kind)):
                raise UsageError(
                    f"the script returned {kind:.40}; it must return nothing to allow a call,"
                    " or text to refuse it"
                )
        raise UsageError("the script's state is not JSON: text keys, and plain values only")

    async def _run(self, code: str, inputs: Values) -> object:
        program = engine.SandboxProgram(_PRELUDE, inputs, code, {}, LIMITS.memory_bytes)
        try:
            async with self._room:
                return await engine.run(self._sandbox, program, Allowance(LIMITS), lambda _: None)
        except engine.Raised as raised:
            where = f" at line {raised.lines[0]}" if raised.lines else ""
            raise UsageError(f"the script crashed{where}: {redact(str(raised)):.500}") from None
        except LimitPassed as limit:
            raise UsageError(f"the script was {limit}") from None


def _said(text: str, verb: str) -> str:
    return redact(text).strip()[:1000] or f"the script {verb}"


def _checked_state(text: str) -> object:
    if len(text.encode()) > MAX_STATE_BYTES:
        raise UsageError(f"the script's state is over {MAX_STATE_BYTES >> 10} KiB")
    return json.loads(redact(text))


async def serve_checker(folder: Path, task_status: trio.TaskStatus[Checker]) -> NoReturn:
    async with open_sandbox(folder, _AT_ONCE, _RUNS_A_WORKER) as sandbox:
        task_status.started(Checker(sandbox))
        await trio.sleep_forever()
