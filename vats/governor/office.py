"""The parts of a governor that its doors and its call path share."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime

from vats.governor.asks import Asks
from vats.governor.keys import Keys
from vats.governor.meter import Meter
from vats.governor.scripts import Scripts
from vats.governor.standing import Standing
from vats.ledger.ledger import Ledger


@dataclass(frozen=True)
class Office:
    keys: Keys
    standing: Standing
    asks: Asks
    meter: Meter
    ledger: Ledger
    scripts: Scripts
    clock: Callable[[], datetime]
