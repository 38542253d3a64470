"""`Owner.actFor`: the owner's own doors make calls under a borrower's loans."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import datetime

from vats.errors import Failed
from vats.governor.doors import LoanGovernor
from vats.governor.key import VerifiedKey
from vats.governor.keys import Keys
from vats.governor.thing_queue import ThingQueue
from vats.rpc.capability import Capability


@dataclass
class OwnersActing:
    _keys: Keys
    _governor_of: Callable[[VerifiedKey], LoanGovernor]
    _clock: Callable[[], datetime]

    async def actFor(
        self, token: str, server: Capability | None, as_of: str, approved: bool, owners_args: bool
    ) -> Capability:
        key = await self._keys.restore(token)
        queue = ThingQueue.to_server(server.cast(key.thing.interface)) if server else None
        key = replace(key, via="local", server=queue, as_of=self._past(as_of), is_approved=approved)
        return self._governor_of(replace(key, takes_owners_args=owners_args)).exported()

    def _past(self, text: str) -> datetime | None:
        try:
            return min(datetime.fromisoformat(text), self._clock()) if text else None
        except (ValueError, TypeError):
            raise Failed("asOf is a time in ISO 8601, with its zone") from None
