"""The clock. Everything below `fence` has it passed in."""

from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from dateutil import tz

SET_CLOCK = "clock"  # In a temporary home's `run`, if the program that opened it gave a clock.


class _LocalZone(tz.tzlocal):
    @property
    def key(self) -> str:
        """Its name, as a `ZoneInfo` gives it. Empty if it has none."""
        import tzlocal  # Slow to import, and seldom needed.

        with suppress(LookupError):
            return tzlocal.get_localzone_name() or ""
        return ""


def local_now() -> datetime:
    """In a zone that knows its own daylight saving, as `astimezone()` would not."""
    return datetime.now(_LocalZone())


def clock_in(run: Path, real: Callable[[], datetime] = local_now) -> Callable[[], datetime]:
    file = run / SET_CLOCK
    return (lambda: datetime.fromisoformat(file.read_text("ascii"))) if file.exists() else real


def set_clock(run: Path, now: datetime) -> None:
    draft = run / f"{SET_CLOCK}.new"
    draft.write_text((now if now.tzinfo else now.astimezone()).isoformat(), "ascii")
    draft.replace(run / SET_CLOCK)
