"""10,000 loans over 256 live worlds, each with its own budget and receipt, through the API."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import psutil

import fence
from benchmarks.rig import Figure

WORLDS, LOANS, AT_ONCE = 256, 10_000, 32


class Till:
    def __init__(self) -> None:
        self.paid = 0

    def pay(self, amount: int) -> int:
        self.paid += amount
        return self.paid


def _resident() -> tuple[int, float]:
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    return len(processes), sum(each.memory_info().rss for each in processes) / 1e6


def measure() -> Iterator[Figure]:
    began, tills, sizes = time.perf_counter(), [Till() for _ in range(WORLDS)], []
    with fence.open(temporary=True) as home:
        keys = [home.new(f"world{number}", till) for number, till in enumerate(tills)]

        def rollout(number: int) -> None:
            """Two calls fit its budget, and the third does not."""
            lent = home.lend(keys[number % WORLDS], "budget(amount, 10)", to=f"rollout {number}")
            (pay,) = home.tools(lent)
            answers, receipt = [pay(4) for _ in range(3)], home.receipt(lent)
            assert answers[2]["guard"] == "budget" and receipt["refusals"] == {"budget": 1}
            assert receipt["changes"][0]["count"] == 2
            if number % 250 == 0 or number == LOANS - 1:
                sizes.append(_resident())

        with ThreadPoolExecutor(AT_ONCE) as pool:
            list(pool.map(rollout, range(LOANS)))
    seconds = time.perf_counter() - began
    assert sum(till.paid for till in tills) == 8 * LOANS
    yield Figure(f"{LOANS:,} loans over {WORLDS} worlds, in all", [seconds], "s", under=120)
    yield Figure(
        "  most resident memory, all processes", [max(s for _, s in sizes)], "MB", under=1000
    )
    yield Figure("  processes", [max(count for count, _ in sizes)], "")
