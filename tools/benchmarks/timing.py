"""Ways to time calls, and to interleave sides so that the machine's moods fall on all alike."""

import statistics
import time
from collections.abc import Awaitable, Callable, Sequence
from datetime import UTC, datetime
from typing import TypeAlias

import trio

from vats.keys.caveat import Caveat, append_loan
from vats.keys.macaroon import Macaroon
from vats.keys.webkey import Webkey
from vats.rules.catalog import rule_from_text

Work: TypeAlias = Callable[[], Awaitable[object]]
Side: TypeAlias = Callable[[], Awaitable[float]]  # Takes one sample.

RULES = ["allow(start, push, turn, where)", "arg(cells, max=3)", "max_calls(1000000)"]


def lent(key: Webkey, rules: Sequence[str] = RULES) -> Webkey:
    now = datetime.now(UTC)
    caveat = Caveat("", tuple(rule_from_text(rule, now).as_json() for rule in rules))
    return key.with_token(append_loan(Macaroon.parse(key.token), caveat.salted()).token())


async def ms(work: Work) -> float:
    began = time.perf_counter()
    await work()
    return (time.perf_counter() - began) * 1000


async def median_ms(work: Work, times: int) -> float:
    return statistics.median([await ms(work) for _ in range(times)])


async def together(works: Sequence[Work], times: int) -> None:
    """Each is done that many times over, by a task of its own."""

    async def repeat(work: Work) -> None:
        for _ in range(times):
            await work()

    async with trio.open_nursery() as nursery:
        for work in works:
            nursery.start_soon(repeat, work)


async def in_turn(rounds: int, *sides: Side) -> list[list[float]]:
    """Each side's samples. The order flips every round, and a first round only warms up."""
    samples = [(side, []) for side in sides]
    for round_ in range(rounds + 1):
        for side, taken in samples[:: -1 if round_ % 2 else 1]:
            taken.append(await side())
    return [taken[1:] for _, taken in samples]


def ratios(above: Sequence[float], below: Sequence[float]) -> list[float]:
    return [a / b for a, b in zip(above, below, strict=True)]
