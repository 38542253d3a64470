"""The real clock. Everything below `fence` has it passed in."""

from datetime import datetime

from dateutil import tz


def local_now() -> datetime:
    """In a zone that knows its own daylight saving, as `astimezone()` would not."""
    return datetime.now(tz.tzlocal())
