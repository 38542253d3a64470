"""Times and periods as people type them."""

import re
from datetime import MAXYEAR, MINYEAR, UTC, datetime, time, timedelta, tzinfo

from dateutil import parser, tz
from dateutil.relativedelta import relativedelta

from vats.errors import UsageError

_UNITS = {"d": 86_400, "h": 3600, "m": 60, "s": 1}
_SPELLINGS = {
    spelling: seconds
    for words, seconds in [
        ("w wk wks week weeks", 7 * 86_400),
        ("d day days", 86_400),
        ("h hr hrs hour hours", 3600),
        ("m min mins minute minutes", 60),
        ("s sec secs second seconds", 1),
    ]
    for spelling in words.split()
}
_AMOUNT = re.compile(r"([0-9]{1,9}(?:\.[0-9]{1,9})?) ?([a-z]+),? ?")
_LONGEST = timedelta(days=1000 * 365)
_FAR_APART = (datetime(2000, 1, 5), datetime(2000, 7, 20))
_EXAMPLES = '"2d", "90 min", weekend or "2027-01-03 18:00"'


def parse_duration(text: str) -> timedelta | None:
    """`2d`, `90 min`, `1h30m`, to the second. None if it is not a period."""
    text = " ".join(text[:100].lower().split())
    amounts = _AMOUNT.findall(text)
    if not amounts or _AMOUNT.sub("", text) or any(unit not in _SPELLINGS for _, unit in amounts):
        return None
    seconds = round(sum(float(number) * _SPELLINGS[unit] for number, unit in amounts))
    if not 1 <= seconds <= _LONGEST.total_seconds():
        raise ValueError("a period is at least a second, and at most 1,000 years")
    return timedelta(seconds=seconds)


def period_of(text: str) -> timedelta:
    """For where nothing but a period will do."""
    try:
        if (period := parse_duration(text)) is None:
            raise ValueError(f'{text[:40]!r} is not a period such as "1h" or "90 min"')
    except ValueError as error:
        raise UsageError(error) from None
    return period


def _parts(period: timedelta) -> list[str]:
    rest, parts = max(int(period.total_seconds()), 0), []
    for unit, size in _UNITS.items():
        count, rest = divmod(rest, size)
        parts += [f"{count}{unit}"] if count else []
    return parts or ["0s"]


def spell_duration(period: timedelta) -> str:
    return "".join(_parts(period))


def roughly(period: timedelta) -> str:
    return " ".join(_parts(period)[:2])


def parse_instant(text: str, now: datetime) -> datetime:
    """A period from now, `weekend`, or a date and time. Local times are in `now`'s zone.

    Raises ValueError, and does so rather than guess.
    """
    text = text.strip()
    if (period := parse_duration(text.removeprefix("in "))) is not None:
        return datetime.fromtimestamp(round(now.timestamp() + period.total_seconds()), now.tzinfo)
    if text.lower() in ("weekend", "the weekend"):
        monday = now.date() + timedelta(days=7 - now.weekday())
        return tz.resolve_imaginary(datetime.combine(monday, time(), now.tzinfo))
    if named := re.match(r"(today|tomorrow)\b", text, re.IGNORECASE):
        day = now.date() + timedelta(days=named[1].lower() == "tomorrow")
        text = f"{day}{text[named.end() :]}"
    instant = _parse_date(text, now)
    if not MINYEAR < instant.year < MAXYEAR:  # In another zone it might be no date at all.
        raise ValueError("that year is out of range")
    if instant.tzinfo is None:
        instant = instant.replace(tzinfo=now.tzinfo)
        if not tz.datetime_exists(instant) or tz.datetime_ambiguous(instant):
            raise ValueError("the clocks change then, so add an offset such as +01:00")
    return instant


def _parse_date(text: str, now: datetime) -> datetime:
    midnight = datetime.combine(now.date(), time())
    # Only the first of these is how any country reads a date that starts with its year.
    orders = [False] if re.match(r"[0-9]{4}", text) else [False, True]
    try:
        # dateutil would read "5" as a day of this month, and "3 mon" as a Monday.
        if len(text) > 100 or re.fullmatch(r"[-+]?[0-9.]{0,5} ?(?![ap]m)[a-z]{0,3}", text):
            raise ValueError
        # And "2h30" as a time of day, and "2027-01" as that month's day of today's number.
        if re.search(r"[0-9] ?(h|hours?|hrs?|m|mins?|minutes?|s)(?![a-z])", text.lower()):
            raise ValueError
        one, other = (parser.parse(text, default=each, ignoretz=True) for each in _FAR_APART)
        if one.month == other.month and one.day != other.day:
            raise ValueError
        readings = {
            parser.parse(text, default=midnight, dayfirst=each, tzinfos=_zone) for each in orders
        }
    except (ValueError, ArithmeticError):
        raise ValueError(f"that is not a time; write it like {_EXAMPLES}") from None
    if len(readings) > 1:
        both = " or ".join(f"{reading:%Y-%m-%d}" for reading in sorted(readings))
        raise ValueError(f"that date is ambiguous; write {both}")
    return readings.pop()


def _zone(name: str | None, offset: int | None) -> tzinfo | None:
    # Abbreviations such as CST name several zones, and "UTC+2" is read with either sign.
    if name not in (None, "UTC", "GMT", "Z", "z") or (name and offset):
        raise ValueError(name)
    return None if offset is None else tz.tzoffset(None, offset)


def parse_past(text: str, now: datetime) -> datetime:
    """For looking back: a period means that long ago, and a weekday the last one."""
    words = " ".join(text.lower().split())
    if words == "now":
        return now
    if words.startswith("yesterday"):
        text = f"{now.date() - timedelta(days=1)}{words.removeprefix('yesterday')}"
    if ago := re.fullmatch(r"([0-9]{1,3}) ?(month|year)s?(?: ago)?", words):
        return now - relativedelta(months=int(ago[1]) * (12 if ago[2] == "year" else 1))
    if (period := parse_duration(words.removesuffix(" ago"))) is not None:
        return now.astimezone(UTC) - period
    instant = parse_instant(text, now)
    names_a_weekday = parser.parserinfo().weekday(words) is not None
    return instant - timedelta(days=7) if names_a_weekday and instant > now else instant
