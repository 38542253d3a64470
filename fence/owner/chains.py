"""A chain of calls, typed as `start().push(cells=2)` and sent as one pipeline."""

import ast
import json
import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import trio

from vats import holder
from vats.errors import UsageError
from vats.expressions import arguments, parse_expression, spelled
from vats.interfaces import Interface, Method, Values
from vats.keys.webkey import Webkey
from vats.rpc.capability import LINKS_IN_FLIGHT, Answer, Capability, check_args
from vats.rpc.dialer import Dialer
from vats.rpc.loop import current_loop
from vats.tasks import background
from vats.views import AskView, Progress

_FIRST_PART = 16


@dataclass(frozen=True)
class Link:
    """One call of a chain."""

    method: str
    positional: list[object]
    named: dict[str, object]
    field: str | None  # As in start().mower.push(), the way other Cap'n Proto clients write it.


def parse_chain(text: str) -> list[Link]:
    node, field = parse_expression(text), None
    links: list[Link] = []
    while True:
        match node:
            case ast.Call(func=ast.Name(id=method)):
                return [Link(method, *arguments(node), field), *reversed(links)]
            case ast.BinOp(start, ast.Sub(), ast.Call(func=ast.Name(id=end)) as call) if (
                (name := spelled(start).replace(" - ", "-")).replace("-", "_").isidentifier()
            ):  # A tool's own name, such as get-weather.
                return [Link(f"{name}-{end}", *arguments(call), field), *reversed(links)]
            case ast.Call(func=ast.Attribute(value=receiver, attr=method)):
                links.append(Link(method, *arguments(node), field))
                node, field = receiver, None
            case ast.Attribute(value=ast.Call() as receiver, attr=name) if links:
                node, field = receiver, name
            case _:
                raise UsageError(
                    "that is not a chain of calls; write one like start().push(cells=2)"
                )


def _checked(links: Sequence[Link], interface: Interface | None) -> list[tuple[Method, Values]]:
    """Nothing is sent unless all of it makes sense."""
    calls: list[tuple[Method, Values]] = []
    for link in links:
        if interface is None:
            raise UsageError(
                f"{calls[-1][0].name}() gives no thing, so {link.method}() cannot follow"
            )
        method = interface.method(link.method)
        if link.field is not None and link.field not in method.results.fields:
            raise UsageError(f"{method.name}() has no result named {link.field}")
        calls.append((method, args := method.bind(link.positional, link.named)))
        check_args(interface, method, args)
        interface = method.yields
    return calls


async def call_chain(
    dialer: Dialer,
    key: Webkey,
    links: Sequence[Link],
    on_ask: Callable[[AskView], None] = lambda _: None,
    on_progress: Callable[[Progress], None] = lambda _: None,
) -> object:
    vat = (await dialer.connect(key.socket)).vat
    description = await holder.describe(vat, key.token)
    rules = (rule for loan in description.loans for rule in loan.rules)
    may_ask = any(r.name in ("ask", "script") or json.loads(r.json).get("or_ask") for r in rules)
    reports = description.governed and any(
        m.reports for m in description.interface.methods.values()
    )
    if may_ask or reports:
        held = await holder.restore_tagged(dialer, key, secrets.token_hex(8) if may_ask else "")
        return await _send_and_follow(
            held, links, on_ask if may_ask else None, on_progress if reports else None
        )
    restoring = vat.send("restore", {"token": key.token})
    return await send_chain(restoring.pipelined_as(description.interface), links)


async def check_chain(dialer: Dialer, key: Webkey, links: Sequence[Link]) -> None:
    """Raise what the rules would, and make no call."""
    held, _ = await holder.restore(dialer, key)
    rehearsal = await held.rehearsal()
    with holder.without_effect(), holder.patiently() as patience:
        await _send(rehearsal, links, patience)


async def send_chain(
    thing: Capability, links: Sequence[Link], seconds: float = holder.PATIENCE
) -> object:
    """The last result, unwrapped. The first failure fails the rest, and earlier links stand."""
    with holder.patiently(seconds, acts=True) as patience:
        return await _send(thing, links, patience)


async def _send_and_follow(
    held: holder.Held,
    links: Sequence[Link],
    on_ask: Callable[[AskView], None] | None,
    on_progress: Callable[[Progress], None] | None,
) -> object:
    seen: set[str] = set()

    def told(waiting: list[AskView]) -> None:
        for ask in waiting:
            _renew(patience)
            if on_ask and ask.id not in seen:
                seen.add(ask.id)
                on_ask(ask)

    def goes_on(report: Progress | None) -> None:
        _renew(patience)
        if report and on_progress:
            on_progress(report)

    with holder.patiently(acts=True) as patience:
        async with background() as nursery:
            nursery.start_soon(holder.watch_asks, [held] if on_ask else [], told)
            thing = held.watched(goes_on).thing if on_progress else held.thing
            return await _send(thing, links, patience)


async def _send(thing: Capability, links: Sequence[Link], patience: trio.CancelScope) -> object:
    out: list[Answer] = []
    for method, args in _checked(links, thing.interface):
        if len(out) >= LINKS_IN_FLIGHT:
            await _settle(out, patience)
        out.append(thing.send(method.name, args))
        if method.yields is not None:
            thing = out[-1].pipelined()
        if len(out) == _FIRST_PART:  # The vat can start on these while the rest are made.
            current_loop().drain()
    return method.unwrap(await _settle(out, patience))


async def _settle(out: list[Answer], patience: trio.CancelScope) -> Values:
    while out:
        results = await out.pop(0).wait()
        _renew(patience)
    return results


def _renew(patience: trio.CancelScope) -> None:
    patience.deadline = max(patience.deadline, trio.current_time() + holder.PATIENCE)
