"""When a vat may wait for an answer on the spot, with no other task running meanwhile.

Going by way of the scheduler takes nearly as long as a quick thing does. But whoever comes in that
time has to wait, so a vat stands by only briefly, and only with one caller and a quick peer.
"""

import select
import time

_ANSWER_MS = 4
_STEP_SECONDS = 0.008  # Past this, the scheduler has a round first.
_CALM_READS = 16
_MOST_SKIPPED = 63


class Calm:
    """Whether a vat hears only from two connections: a caller's, and a thing's."""

    def __init__(self) -> None:
        self._last_two, self._reads = (-1, -1), 0
        self.step_ends = 0.0  # Zero until the running task has stood by.
        self.calls_itself = False  # By way of another vat, whose answer then needs ours first.

    def heard_from(self, descriptor: int) -> None:
        if descriptor in self._last_two:
            self._reads += 1
        else:
            self._reads = 0
        if descriptor != self._last_two[1]:
            self._last_two = self._last_two[1], descriptor

    def allows_waiting(self) -> bool:
        if self._reads < _CALM_READS or self.calls_itself:
            return False
        now = time.perf_counter()
        self.step_ends = self.step_ends or now + _STEP_SECONDS
        return now < self.step_ends


class Ear:
    """Waits for one socket. The more often in a row that is in vain, the less often it tries."""

    def __init__(self, descriptor: int) -> None:
        self._readable = select.poll()
        self._readable.register(descriptor, select.POLLIN)
        self._to_skip = self._penalty = 0

    def hears_soon(self) -> bool:
        if self._to_skip:
            self._to_skip -= 1
        elif self._readable.poll(_ANSWER_MS):
            self._penalty = 0
            return True
        else:
            self._to_skip, self._penalty = self._penalty, min(2 * self._penalty + 1, _MOST_SKIPPED)
        return False
