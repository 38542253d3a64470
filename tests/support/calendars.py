"""Calendar files, and a calendar that is made from one."""

from itertools import count

from support.world import ROOT, failure, thing

MARCH = {"start": "2027-03-01", "end": "2027-04-01"}
HOUR = {"start": "2027-03-04T10:00", "end": "2027-03-04T11:00"}
_numbers = count()


def export(name):
    return (ROOT / f"tests/calendars/{name}.ics").read_bytes()


def ics(*events):
    """Each event is its lines, with spaces between."""
    lines = [line for each in events for line in ("BEGIN:VEVENT", *each.split(), "END:VEVENT")]
    return "\r\n".join(["BEGIN:VCALENDAR", "VERSION:2.0", *lines, "END:VCALENDAR", ""]).encode()


def brief(events):
    return [(event["title"], event["start"], event["end"]) for event in events]


class Made:
    def __init__(self, key, capability, path):
        self.key, self.call, self.path = key, capability.call, path

    @classmethod
    async def new(cls, owner, folder, data=None, zone="Europe/Berlin"):
        name = f"c{next(_numbers)}"
        path = folder / f"{name}.ics"
        path.write_bytes(ics() if data is None else data)
        key = await owner.new("calendar", name, needs=[str(path), zone])
        return cls(key, await thing(owner, key), path)

    async def events(self, **span):
        return await self.call("events", **MARCH | span)

    async def starts(self, **span):
        return [event["start"] for event in await self.events(**span)]

    async def error(self, method, **args):
        failed = await failure(self.call(method, **args))
        assert failed["source"] == "world" and "\n" not in failed["error"]
        return failed["error"]
