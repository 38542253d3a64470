"""The host's side of one tenant's stubs: all that the tenant can ever name."""

import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import pydantic_monty as monty

from vats.errors import UsageError
from vats.holder import Held
from vats.interfaces import ListOf, Struct, Type, Values, python_name
from vats.keys.redact import redact, redact_all
from vats.rpc.capability import LINKS_IN_FLIGHT, Answer, Capability
from vats.sandbox.allowance import LimitPassed
from vats.sandbox.cpython_messages import Handle

MAX_STUBS = 1000
MAX_VALUE_BYTES = 4 << 20  # For the arguments of one call, or a tenant's result.
_MAX_DEPTH = 50


@dataclass(frozen=True)
class _ChainLink:
    """The thing that a call will give, while the call is still out."""

    held: Held
    same_as: int | None  # The stub that it will turn out to be, if it is the object itself.


class Stubs:
    def __init__(self) -> None:
        self._refs = itertools.count()
        self._held: dict[int, Held] = {}
        self._links: dict[int, _ChainLink] = {}
        self._unsettled: list[Answer] = []  # The links of the chain that is being written.
        self._tail: int | None = None

    async def call(
        self, ref: object, name: object, args: object, kwargs: object, wait: object
    ) -> object:
        if ref != self._tail or len(self._unsettled) >= LINKS_IN_FLIGHT:
            await self.settle()  # A call from inside a chain's arguments must not overtake it.
        target = self._take(ref)
        thing = target.held.thing
        method = thing.interface.method(str(name))
        match self.inward([args, kwargs], lambda held: held.thing):
            case [tuple(positional), dict(named)]:
                answer = thing.send(method.name, method.bind(positional, named))
            case _:
                raise UsageError("arguments come as a tuple and a dict")
        self._unsettled.append(answer)
        if method.yields is None:
            only, results = method.only_result, method.unwrap(await self.settle())
            return self.outward(results, method.results if only is None else only.type)
        itself = bool(thing.interface.itself(method)) and method.yields is thing.interface
        held = Held(answer.pipelined(), target.held.governor if itself else None)
        self._tail = self._new_ref()
        self._links[self._tail] = _ChainLink(held, target.same_as if itself else None)
        return await self.wait(self._tail) if wait else _stub(self._tail, held, waits=False)

    async def wait(self, ref: object) -> object:
        link = self._take(ref)
        await self.settle()
        if link.same_as is None:
            return self.outward(link.held)
        return _stub(link.same_as, self._held[link.same_as], waits=True)

    async def settle(self) -> Values:
        """Wait for the open chain. Gives its last results, or raises its first failure."""
        unsettled, self._unsettled, results = self._unsettled, [], {}
        try:
            for answer in unsettled:
                results = await answer.wait()
        except BaseException:
            self._links.pop(self._tail or -1, None)
            raise
        return results

    def _take(self, ref: Any) -> _ChainLink:
        if isinstance(ref, int) and ref in self._links:
            return self._links.pop(ref)  # A link is called once, by the next one.
        return _ChainLink(self._stub_at(ref), ref)

    def _stub_at(self, ref: object) -> Held:
        if not isinstance(ref, int) or ref not in self._held:
            raise UsageError("that is not one of this tenant's things")
        return self._held[ref]

    def _new_ref(self) -> int:
        if len(self._held) + len(self._links) >= MAX_STUBS:
            raise LimitPassed(f"{MAX_STUBS:,} things held")
        return next(self._refs)

    def outward(self, value: object, type_: Type | None = None) -> object:
        """A value as the prelude's `_wrap` takes it. Dicts that are structs get attributes."""
        match value:
            case Capability():
                return self.outward(Held(value, None))
            case Held():
                self._held[ref := self._new_ref()] = value
                return _stub(ref, value, waits=True)
            case list():
                inner = type_.item if isinstance(type_, ListOf) else None
                return [self.outward(item, inner) for item in value]
            case tuple() | set():
                return (type(value).__name__, [self.outward(item) for item in value])
            case dict() if isinstance(type_, Struct):
                types = {name: field.type for name, field in type_.fields.items()}
                fields = {redact(k): self.outward(v, types.get(k)) for k, v in value.items()}
                return ("struct", fields, [name for name in types if name not in value])
            case dict():
                return ("dict", [[self.outward(k), self.outward(v)] for k, v in value.items()])
        return redact_all(value) if isinstance(value, _SCALARS) else None

    def inward(self, value: object, as_thing: Callable[[Held], object] = lambda held: held) -> Any:
        """A value from the sandbox, made plain. Shared parts count each time they appear."""
        room = MAX_VALUE_BYTES

        def convert(value: object, depth: int) -> object:
            nonlocal room
            room -= 16 + (len(value) if isinstance(value, str | bytes) else 0)
            if room < 0 or depth > _MAX_DEPTH:
                raise UsageError(
                    f"a value is over {MAX_VALUE_BYTES >> 20} MiB, or {_MAX_DEPTH} deep"
                )
            match value:
                case Handle(ref):
                    return as_thing(self._stub_at(ref))
                case monty.MontyClassProxy(name="_Stub"):
                    return as_thing(self._stub_at(value.attributes.get("_ref")))
                case monty.MontyClassProxy(name="_Result"):
                    return convert(value.attributes.get("_fields"), depth + 1)
                case monty.MontyClassProxy():
                    return convert(value.attributes, depth + 1)
                case list():
                    return [convert(item, depth + 1) for item in value]
                case tuple():
                    return tuple(convert(item, depth + 1) for item in value)
                case set() | frozenset():
                    return {as_key(item, depth + 1) for item in value}
                case Mapping():
                    return {as_key(k, depth + 1): convert(v, depth + 1) for k, v in value.items()}
                case int() if value.bit_length() > 4096:
                    raise UsageError("a number is too large to leave the sandbox")
            return value if isinstance(value, _SCALARS) else convert(str(value), depth)

        def as_key(value: object, depth: int) -> object:
            try:
                hash(key := convert(value, depth))
            except TypeError:
                raise UsageError("only plain values can be keys, or in a set") from None
            return key

        return convert(value, 0)


_SCALARS = (str, bytes, int, float, type(None))


def _stub(ref: int, held: Held, *, waits: bool) -> tuple[object, ...]:
    interface = held.thing.interface
    return ("stub", ref, interface.name, [python_name(name) for name in interface.methods], waits)
