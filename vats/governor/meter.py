"""Keeps a borrower from filling the disk: past a rate its calls are slowed, and all still recorded.

Rows and bytes are both priced in seconds. An account may run a burst ahead of the clock, and past
that it waits, first come first served.
"""

from dataclasses import dataclass

import trio

_COMPUTE_PRICE = 10  # So that one account's rules get a tenth of the governor's processor.


@dataclass(frozen=True)
class Rate:
    rows: float = 500  # A second.
    bytes: float = 1_000_000
    burst_seconds: float = 120


class Meter:
    def __init__(self, rate: Rate) -> None:
        self._rate = rate
        self._paid_until: dict[str, float] = {}

    def charge(
        self, account: str | None, rows: int = 0, size: int = 0, compute: float = 0
    ) -> float:
        """Gives how many seconds the account is now in debt. The owner has no account."""
        if account is None:
            return 0
        rate, now = self._rate, trio.current_time()
        cost = rows / rate.rows + size / rate.bytes + compute * _COMPUTE_PRICE
        rested = now - rate.burst_seconds
        paid = self._paid_until[account] = max(self._paid_until.get(account, rested), rested) + cost
        return paid - now

    async def pay(self, account: str | None, rows: int, size: int) -> None:
        """Charge, and wait until that is earned. Within the rate, this is no checkpoint."""
        if self.charge(account, rows, size) > 0 and account is not None:
            await trio.sleep_until(self._paid_until[account])
