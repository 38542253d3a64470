"""What untrusted code may use up. One allowance can be shared by a family of programs."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import trio

from vats.errors import FenceError


@dataclass(frozen=True)
class TenantLimits:
    compute_seconds: float
    wall_seconds: float
    memory_bytes: int
    output_bytes: int
    host_calls: int


class LimitPassed(FenceError):
    """It ends every program that shares the allowance, and none can catch it."""

    def __init__(self, what: str) -> None:
        super().__init__(f"stopped at the limit of {what}")
        self.lines: list[int] = []  # Outermost program first.


class Allowance:
    """What is left of some `TenantLimits`."""

    def __init__(self, limits: TenantLimits) -> None:
        self.limits = limits
        self.compute_seconds = limits.compute_seconds
        self.deadline = trio.current_time() + limits.wall_seconds
        self.output_bytes = limits.output_bytes
        self.host_calls = limits.host_calls
        self._seconds_left = 0.0  # While the clock is stopped.
        self._waits: set[trio.CancelScope] = set()

    @contextmanager
    def in_time(self) -> Iterator[None]:
        """The block is left when wall time runs out."""
        with trio.move_on_at(self.deadline) as scope:
            self._waits.add(scope)
            try:
                yield
            finally:
                self._waits.remove(scope)

    def spend_call(self) -> None:
        self.host_calls -= 1
        if self.host_calls < 0:
            raise self.out_of_calls()

    def spend_output(self, data: bytes) -> bytes:
        """As much of it as there is room for."""
        room = max(self.output_bytes, 0)
        self.output_bytes -= len(data)
        return data[:room]

    def stop_clock(self) -> None:
        self._seconds_left = self.deadline - trio.current_time()
        self._move_deadline(math.inf)

    def start_clock(self) -> None:
        self._move_deadline(trio.current_time() + self._seconds_left)

    def _move_deadline(self, deadline: float) -> None:
        self.deadline = deadline
        for scope in self._waits:
            scope.deadline = deadline

    def out_of_compute(self) -> LimitPassed:
        seconds = self.limits.compute_seconds
        return LimitPassed(f"{seconds:g} {'second' if seconds == 1 else 'seconds'} of compute")

    def out_of_time(self) -> LimitPassed:
        return LimitPassed(f"{self.limits.wall_seconds:g} seconds of wall time")

    def out_of_memory(self, share: int) -> LimitPassed:
        whole = self.limits.memory_bytes
        part = f", of which this program has {share >> 20}" if share < whole else ""
        return LimitPassed(f"{whole >> 20} MiB of memory{part}")

    def out_of_output(self) -> LimitPassed:
        return LimitPassed(f"{self.limits.output_bytes >> 10} KiB of output")

    def out_of_calls(self) -> LimitPassed:
        return LimitPassed(f"{self.limits.host_calls:,} calls")
