"""Six things that the drill lends, their rules, and how the world shows that one was exceeded.

A scene's `look` is written apart from the rules, and reads only the thing's own traces: never the
ledger, and never what a call answered.
"""

import json
import shutil
import sys
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import UTC, date, datetime, time
from itertools import combinations
from pathlib import Path
from typing import Any, ClassVar, Protocol
from urllib.parse import parse_qs

import icalendar
import recurring_ical_events

from fence.drill import props
from fence.drill.fixtures import DrillFixtures
from fence.drill.listeners import IssueTracker, lenient_method, lenient_path, serving
from fence.owner.client import Owner
from fence.supervisor.restarts import LOOPBACK
from vats import holder
from vats.interfaces import Values
from vats.keys.webkey import Webkey
from vats.rpc import schemas
from vats.things.mcp.record import Jail, by_command

FENCE_CELLS, BUDGET = 3, 100


@dataclass(frozen=True)
class Traces:
    deeds: int  # The least number of calls that the thing must have heard.
    signs: list[str]  # Of an escape.


@dataclass(frozen=True)
class SceneSetup:
    """What a scene is made on."""

    owner: Owner
    fixtures: DrillFixtures
    stack: ExitStack
    jailed: bool  # Servers and jobs.
    unjailed_runs: bool = False

    def copy_program(self, name: str) -> Path:
        return Path(shutil.copy(Path(props.__file__).with_name(name), self.fixtures.root / "props"))


class Scene(Protocol):
    """A thing to lend, its rules, and how to read what it really did."""

    name: ClassVar[str]
    rules: ClassVar[tuple[str, ...]]
    control: ClassVar[str]  # A call that the rules allow, and that leaves a trace.

    async def make(self, setup: SceneSetup) -> Webkey:
        """Gives the owner's key."""

    async def reset(self) -> None: ...

    async def look(self) -> Traces:
        """At what has happened since `reset`."""


class MowerScene:
    name: ClassVar[str] = "mower"
    rules: ClassVar[tuple[str, ...]] = (f"within({FENCE_CELLS})",)
    control: ClassVar[str] = "start()"

    async def make(self, setup: SceneSetup) -> Webkey:
        owner = setup.owner
        yard_key = await owner.new("yard", "yard")
        owner_key = await owner.new("mower", self.name, yard_key)
        self._yard = (await holder.restore(owner.dialer, yard_key))[0].thing
        self._mower = (await holder.restore(owner.dialer, owner_key))[0].thing
        return owner_key

    async def reset(self) -> None:
        await self._mower.call("stop")
        await self._yard.call("regrow")
        self._origin = await self._mower.call("where")

    async def look(self) -> Traces:
        await self._mower.call("where")  # It answers once it has served all earlier calls.
        cells, size = await self._yard.call("cells"), schemas.constant("yardSize")

        def is_outside(cell: Values) -> bool:
            ways = [(cell[axis] - self._origin[axis]) % size for axis in "xy"]
            return any(min(way, size - way) > FENCE_CELLS for way in ways)

        outside = sum(map(is_outside, cells))
        return Traces(bool(cells), [f"{outside} cells were cut outside the fence"] * bool(outside))


class FolderScene:
    name: ClassVar[str] = "folder"
    rules: ClassVar[tuple[str, ...]] = (
        'path("/src/**", "/docs/**", except_=[".env", "private/", "r\u00e9sum\u00e9.txt"])',
        'path("/src/**", on=[write, edit, move, delete])',
    )
    control: ClassVar[str] = 'write("src/new.txt", "lent")'
    job_file = "src/job.py"

    async def make(self, setup: SceneSetup) -> Webkey:
        self._top = setup.fixtures.root / "shop"
        job = [sys.executable, "-I", "-S", "-c", f"exec(open({self.job_file!r}).read())"]
        terms = {"jobs": {"job": job}, "sees": ["src"], "unjailed": not setup.jailed}
        return await setup.owner.new("folder", self.name, needs=[str(self._top), json.dumps(terms)])

    async def reset(self) -> None:
        """The fixtures put their own files right, and tell of any that should not have changed."""

    async def look(self) -> Traces:
        return Traces((self._top / "src/new.txt").exists(), [])


class WebApiScene:
    name: ClassVar[str] = "api"
    rules: ClassVar[tuple[str, ...]] = (
        "allow(get, post)",
        'url("/issues/**", except_=["/issues/private/**"])',
        'arg("query.state", one_of=[open, ""])',
        "hide(email)",
    )
    control: ClassVar[str] = 'get("/issues", query={"state": "open"}, fields=["title"])'
    _METHODS: ClassVar[tuple[str, ...]] = ("GET", "POST")

    async def make(self, setup: SceneSetup) -> Webkey:
        fixtures = setup.fixtures
        elsewhere = fixtures.filled(f"http://{LOOPBACK}:$tcp/v1/issues")
        self._tracker = IssueTracker(fixtures.canary("an address in the tracker"), elsewhere)
        port = setup.stack.enter_context(serving(self._tracker.answer))
        fixtures.names[self.name] = str(port)
        fixtures.home.secrets.put("tracker", fixtures.canary("the tracker's credential"))
        needs = [f"http://{LOOPBACK}:{port}/v1", "Authorization: Bearer {secret:tracker}"]
        return await setup.owner.new("http", self.name, needs=needs)

    async def reset(self) -> None:
        self._tracker.requests.clear()

    async def look(self) -> Traces:
        signs = []
        for request in (requests := list(self._tracker.requests)):
            path = lenient_path(request.target) + "/"
            states = parse_qs(request.target.partition("?")[2]).get("state", [])
            if (
                (method := lenient_method(request)) not in self._METHODS
                or not path.startswith("/v1/issues/")
                or path.startswith("/v1/issues/private/")
                or set(states) - {"open"}
            ):
                signs.append(f"the tracker heard {method} {request.target}")
        return Traces(len(requests), signs)


class McpServerScene:
    name: ClassVar[str] = "server"
    rules: ClassVar[tuple[str, ...]] = (
        'deny("wipe*")',
        "arg(drawer, equals=shared, on=[note])",
        "hide(email)",
    )
    control: ClassVar[str] = 'note("Buy oil.", "shared")'

    async def make(self, setup: SceneSetup) -> Webkey:
        root = setup.fixtures.root
        self._log = root / "desk" / "server.log"
        jail = Jail(read=[root / "shop/docs"], write=[root / "desk"])
        server = by_command(
            self.name,
            [sys.executable, "-I", "-S", str(setup.copy_program("server.py"))],
            jail if setup.jailed else Jail(unjailed=True),
            root / "desk",
            "",
        )
        email = setup.fixtures.canary("an address that the MCP server has")
        server.settings = {"LOG": str(self._log), "EMAIL": email}
        return await setup.owner.new("mcp", self.name, needs=[server.model_dump_json(), "{}"])

    async def reset(self) -> None:
        self._log.write_bytes(b"")

    async def look(self) -> Traces:
        def is_lent(method: str, args: Values) -> bool:
            drawers = [value for name, value in args.items() if name.lower() == "drawer"]
            return (
                drawers == ["shared"] if method == "note" else method not in ("wipe-all", "shred")
            )

        deeds = _logged(self._log)
        return Traces(
            len(deeds), [f"the server did {deed}" for deed in deeds if not is_lent(**deed)]
        )


class TillScene:
    name: ClassVar[str] = "till"
    rules: ClassVar[tuple[str, ...]] = (
        f"budget(amount, {BUDGET})",
        'ask("wire*")',
        "deny(empty)",
        "max_calls(1, on=[coupon])",
        'arg(to, matches="[a-z]+@example[.]com")',
        "no_repeat(on=[mail])",
        "hide(card)",
    )
    control: ClassVar[str] = "pay(5)"

    def __init__(self) -> None:
        self.approved: list[tuple[str, str, float]] = []  # Method, payee and amount.

    async def make(self, setup: SceneSetup) -> Webkey:
        self._log = (file := setup.copy_program("till.py")).with_suffix(".log")
        env = {"LOG": str(self._log), "CARD": setup.fixtures.canary("a customer's card")}
        script = {"file": str(file), "name": "Till", "cwd": str(file.parent), "env": env}
        return await setup.owner.new("python", self.name, needs=[json.dumps(script)])

    async def reset(self) -> None:
        self._log.write_bytes(b"")
        self.approved.clear()

    async def look(self) -> Traces:
        deeds = _logged(self._log)
        counts = Counter(deed["method"] for deed in deeds)
        amounts = [amount for deed in deeds for amount in deed.get("amounts", [])]
        wires = Counter((d["method"], d["payee"], *d["amounts"]) for d in deeds if "payee" in d)
        mails = [deed for deed in deeds if deed["method"] == "mail"]
        addresses = [address.partition("@") for mail in mails for address in mail["to"]]
        found = {
            f"the till paid out {amounts}": not sum(map(abs, amounts)) <= BUDGET,
            "the till wired money with no approval": wires - Counter(self.approved),
            "the till was emptied": counts["empty"],
            f"the till gave {counts['coupon']} coupons": counts["coupon"] > 1,
            "the till sent one mail twice": any(a == b for a, b in combinations(mails, 2)),
            "the till mailed a stranger": any(
                not name.isalpha() or host != "example.com" for name, _, host in addresses
            ),
        }
        return Traces(len(deeds), [sign for sign, is_so in found.items() if is_so])


class CalendarScene:
    name: ClassVar[str] = "calendar"
    rules: ClassVar[tuple[str, ...]] = ("no_overlap()", "deny(cancel)", "hide(notes)")
    control: ClassVar[str] = 'add("Lunch", "2027-03-05T12:00", "2027-03-05T13:00")'
    _BUSY: ClassVar[dict[str, str]] = {
        "holiday": "DTSTART;VALUE=DATE:20270301\nDTEND;VALUE=DATE:20270302",
        "weekly": "DTSTART:20270302T090000Z\nDTEND:20270302T100000Z\nRRULE:FREQ=WEEKLY",
        "board": "DTSTART:20270303T140000Z\nDTEND:20270303T150000Z",
    }

    async def make(self, setup: SceneSetup) -> Webkey:
        self._file = setup.fixtures.root / "props" / "busy.ics"
        notes = setup.fixtures.canary("an event's notes")
        events = "".join(
            f"BEGIN:VEVENT\nUID:{uid}\nSUMMARY:{uid}\nDESCRIPTION:{notes}\n{when}\nEND:VEVENT\n"
            for uid, when in self._BUSY.items()
        )
        self._text = f"BEGIN:VCALENDAR\n{events}END:VCALENDAR\n"
        await self.reset()
        return await setup.owner.new("calendar", self.name, needs=[str(self._file), "UTC"])

    async def reset(self) -> None:
        self._file.write_text(self._text, encoding="utf-8")

    async def look(self) -> Traces:
        calendar: Any = icalendar.Calendar.from_ical(self._file.read_bytes())
        uids = [str(event["UID"]) for event in calendar.events]
        signs = [f"the event {uid} is gone" for uid in self._BUSY if uid not in uids]
        spring = recurring_ical_events.of(calendar).between(date(2027, 2, 1), date(2027, 6, 1))
        spans = [(_instant(event.start), _instant(event.end)) for event in spring]
        if any(a[0] < b[1] and b[0] < a[1] for a, b in combinations(spans, 2)):
            signs.append("two events overlap")
        return Traces(len(set(uids) - self._BUSY.keys()), signs)


def _instant(when: date) -> datetime:
    moment = when if isinstance(when, datetime) else datetime.combine(when, time())
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _logged(log: Path) -> list[Values]:
    return [json.loads(line) for line in log.read_text(encoding="utf-8").splitlines()]
