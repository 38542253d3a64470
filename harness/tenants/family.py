"""Runs a tenant, and the tenants that it spawns, under one set of limits."""

import json
from collections.abc import Awaitable, Callable, Mapping
from datetime import datetime
from importlib import resources
from typing import Any

import trio

from harness.events import Emit, Ending, Output, Tenant
from harness.messages import require_name
from harness.tenants.hints import explained
from harness.tenants.splice import splice
from harness.tenants.stubs import Stubs
from vats.errors import CallError, Failed, Refused, UsageError
from vats.holder import Held
from vats.keys.caveat import Caveat
from vats.keys.redact import redact
from vats.rpc.plain import to_json
from vats.rules.catalog import rule_from_text
from vats.sandbox import engine
from vats.sandbox.allowance import Allowance, LimitPassed, Limits
from vats.sandbox.engine import Program, Raised
from vats.sandbox.pool import Sandbox

LIMITS = Limits(
    compute_seconds=5,
    wall_seconds=60,
    memory_bytes=128 << 20,
    output_bytes=256 << 10,
    host_calls=10_000,
)
MAX_DEPTH = 4  # Generations below the first tenant.
MAX_TENANTS = 64
FAMILIES_AT_ONCE = 8
WORKERS = FAMILIES_AT_ONCE * (MAX_DEPTH + 1)  # So that no spawn waits on another family.

_PRELUDE = (resources.files("harness.tenants") / "prelude.monty").read_text(encoding="utf-8")


class Tenants:
    def __init__(
        self, sandbox: Sandbox, clock: Callable[[], datetime], limits: Limits = LIMITS
    ) -> None:
        self.sandbox, self.clock, self._limits = sandbox, clock, limits
        self._room = trio.CapacityLimiter(FAMILIES_AT_ONCE)

    async def run(self, code: str, things: Mapping[str, Held], emit: Emit) -> Ending:
        """Whatever the tenant does wrong is in the ending. Cancel to stop the whole family."""
        code = redact(code)
        emit(Tenant(code))
        async with self._room:
            ending = await _Family(self, Allowance(self._limits), emit).to_ending(code, things)
        emit(ending)
        return ending


class _Family:
    def __init__(self, tenants: Tenants, allowance: Allowance, emit: Emit) -> None:
        self._tenants, self._allowance, self._emit = tenants, allowance, emit
        self._started = 0
        # By what the sandbox was told. A tenant can raise Refused itself, and that is no refusal.
        self._failures: dict[str, dict[str, Any]] = {}
        self._from_child: Raised | None = None

    async def to_ending(self, code: str, things: Mapping[str, Held]) -> Ending:
        try:
            result = await self._run(code, things, depth=0)
            return Ending(result=json.loads(to_json(_for_json(result))))
        except Raised as raised:
            failure = self._failures.get(str(raised))
            if failure is None:
                what = explained(raised, things)
            else:
                what = f"{'Refused' if 'guard' in failure else 'Failed'}: {failure['error']}"
            return Ending(error=_place(raised.lines) + what, failure=failure)
        except LimitPassed as limit:
            return Ending(error=_place(limit.lines) + str(limit))
        except Failed as error:
            return Ending(error=str(error))

    async def _run(self, code: str, things: Mapping[str, Held], depth: int) -> Any:
        stubs = Stubs()

        async def lend(thing: Any, rules: Any, to: Any) -> Any:
            await stubs.settle()
            return stubs.outward(await self._lend(*stubs.inward([thing, rules, to])))

        async def spawn(code: Any, things: Any) -> Any:
            await stubs.settle()
            code, things = stubs.inward([code, things])
            return stubs.outward(await self._spawn(code, things, depth + 1))

        async def finish(result: Any) -> Any:
            with trio.move_on_at(self._allowance.deadline):
                await stubs.settle()  # The tenant may have left a chain half written.
                return stubs.inward(result)
            raise self._allowance.out_of_time()

        host: dict[str, engine.HostFunction] = {
            "call": stubs.call,
            "wait": stubs.wait,
            "lend": lend,
            "spawn": spawn,
        }
        program = Program(
            _PRELUDE + "".join(f"{name} = _wrap(_things[{name!r}])\n" for name in things),
            {"_things": {name: stubs.outward(held) for name, held in things.items()}},
            splice(code),
            {f"_host_{name}": self._for_sandbox(function) for name, function in host.items()},
            # Each generation has half of what is left, and waits while the next one runs.
            self._allowance.limits.memory_bytes >> depth + 1,
        )
        try:
            result = await engine.run(self._tenants.sandbox, program, self._allowance, self._show)
        except Raised as raised:
            if self._from_child is not None and str(raised) == str(self._from_child):
                raised.lines += self._from_child.lines
            raise
        return await self._for_sandbox(finish)(result)

    def _show(self, text: str) -> None:
        self._emit(Output(text))

    def _for_sandbox(self, function: Callable[..., Awaitable[Any]]) -> engine.HostFunction:
        """Turns our errors into the ones that a tenant can catch."""

        async def host_function(*args: Any) -> Any:
            try:
                return await function(*args)
            except CallError as error:
                kind = PermissionError if isinstance(error, Refused) else RuntimeError
                raised = Raised(kind, str(error))
                self._failures[str(raised)] = error.failure()
                raise raised from None
            except (UsageError, TypeError) as error:
                raise Raised(TypeError, str(error)) from None

        return host_function

    async def _lend(self, thing: Any, rules: Any, to: Any) -> Held:
        if len(rules) == 1 and isinstance(rules, tuple) and isinstance(rules[0], list):
            rules = rules[0]
        if not isinstance(thing, Held) or not all(isinstance(each, str) for each in [*rules, to]):
            raise UsageError('lend() takes a thing and rules, as in lend(mower, "max_calls(2)")')
        if thing.governor is None:
            raise UsageError("only a thing that came by a governor's key can be lent on")
        now = self._tenants.clock()
        parsed = tuple(rule_from_text(rule, now).as_json() for rule in rules)
        return await thing.lend(Caveat(to, parsed).salted())

    async def _spawn(self, code: Any, things: Any, depth: int) -> Any:
        if not isinstance(code, str) or not isinstance(things, dict):
            raise UsageError("spawn() takes code as text, and things by name")
        for name, thing in things.items():
            require_name(str(name))
            if not isinstance(thing, Held):
                raise UsageError(f"{name} is not a thing; put other values in the code itself")
        if depth > MAX_DEPTH:
            raise LimitPassed(f"{MAX_DEPTH} generations of tenants (depth)")
        self._started += 1
        if self._started >= MAX_TENANTS:
            raise LimitPassed(f"{MAX_TENANTS} tenants")
        try:
            return await self._run(code, things, depth)
        except Raised as raised:
            self._from_child = Raised(raised.kind, raised.message)
            self._from_child.lines = raised.lines
            raise


def _place(lines: list[int]) -> str:
    return ", in its tenant's ".join(f"line {line}" for line in lines) + ": " if lines else ""


def _for_json(value: Any) -> Any:
    match value:
        case Held():
            return value.thing
        case list() | tuple() | set():
            return [_for_json(item) for item in value]
        case dict():
            return {str(key): _for_json(item) for key, item in value.items()}
    return value
