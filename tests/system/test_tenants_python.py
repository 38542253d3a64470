"""Tenants are real Python where there is a jail, and say so where they are not."""

import random
import re
from contextlib import asynccontextmanager
from dataclasses import replace
from datetime import datetime
from textwrap import dedent
from types import SimpleNamespace

import psutil
import pytest
from support.world import calls, lend, new_calendar, new_mower, optional

from fence.drill.catalog import CATALOG
from fence.home.clock import local_now
from fence.mcp import listing
from harness import prompt
from harness.events import Output
from harness.tenants.engines import open_tenant_sandbox
from harness.tenants.family import LIMITS, Tenants
from harness.tenants.pipelining import pipelined
from vats import holder
from vats.sandbox.cpython_pool import CPythonPool
from vats.sandbox.pool import open_sandbox

WEEK = """
calendar.add("Standup", "2027-03-01T09:00", "2027-03-01T09:15", location="https://meet.test/a?pin=12")
calendar.add("Design review", "2027-03-02T14:00", "2027-03-02T16:00")
calendar.add("Lunch, Ada", "2027-03-02T12:00", "2027-03-02T13:00")
"""
EVENTS = 'events = calendar.events("2027-03-01", "2027-03-08")\n'
# As a capable model writes them, each with its result.
PROGRAMS = {
    """
    import json
    json.loads(json.dumps(events, indent=2))[0]["title"], len(events[0]) > 3
    """: ["Standup", True],
    """
    days = ["2027-03-01", "2027-03-02", "2027-03-03"]
    max(days, key=lambda day: len(calendar.events(day, day + "T23:59")))
    """: "2027-03-02",
    """
    def walk():
        while True:
            yield mower.turn().where().heading
    next(heading for heading in walk() if heading == "south")
    """: "south",
    """
    from dataclasses import asdict, dataclass, field
    @dataclass
    class Summary:
        first: dict
        titles: list[str] = field(default_factory=list)
    summary = asdict(Summary(events[0], [e.title for e in events]))
    summary["first"]["title"], summary["titles"][-1]
    """: ["Standup", "Design review"],
    """
    event = dict(events[0])
    del event["id"], events[1]["id"]
    "id" in {**event, **events[1]}
    """: False,
    """
    from datetime import datetime
    from zoneinfo import ZoneInfo
    noon = datetime(2027, 3, 1, 12, tzinfo=ZoneInfo("Europe/Berlin"))
    f"{noon.astimezone(ZoneInfo('Asia/Tokyo')):%H:%M %Z}"
    """: "20:00 JST",
    """
    import difflib
    difflib.get_close_matches("desing reveiw", [e["title"] for e in events])
    """: ["Design review"],
    """
    import csv, io
    out = io.StringIO()
    writer = csv.DictWriter(out, ["title", "allDay"], extrasaction="ignore")
    writer.writerows(events[1:2])
    out.getvalue()
    """: '"Lunch, Ada",False\r\n',
    """
    from mimetypes import guess_type
    from urllib.parse import parse_qs, urlparse
    parse_qs(urlparse(events[0].location).query), guess_type("a.png")[0]
    """: [{"pin": ["12"]}, "image/png"],
    """
    any(calendar.add("Gym", f"2027-04-0{d}T07:00", f"2027-04-0{d}T08:00") for d in (1, 2, 3))
    len(calendar.events("2027-04-01", "2027-04-09"))
    """: 1,
    """
    from collections import Counter
    from itertools import groupby
    from operator import attrgetter
    busiest = Counter(e.start[:10] for e in events).most_common(1)
    busiest, [len(list(g)) for _, g in groupby(events, attrgetter("allDay"))]
    """: [[["2027-03-02", 2]], [3]],
    """
    class Blocked(Exception):
        def __init__(self, why):
            super().__init__(why.correction)
            self.guard = why.guard
    try:
        try:
            mower.start().push(15)
        except Refused as why:
            raise Blocked(why) from why
    except Blocked as error:
        outcome = error.guard, str(error), error.__cause__.source
    outcome
    """: ["within", "fence: 10 cells from start", "governance"],
    """
    from contextlib import contextmanager
    @contextmanager
    def running(machine):
        try:
            yield machine.start()
        finally:
            machine.stop()
    with running(mower) as m:
        during = m.where().running
    during, mower.where().running
    """: [True, False],
    """
    import statistics
    from datetime import datetime
    class Meeting:
        def __init__(self, event): self.event = event
        @property
        def minutes(self):
            start, end = map(datetime.fromisoformat, (self.event.start, self.event.end))
            return (end - start).seconds // 60
    def main():
        match events:
            case [{"title": title}, *_]:
                return title, statistics.median(Meeting(e).minutes for e in events)
    main() if __name__ == "__main__" else None
    """: ["Standup", 60],
    """
    import asyncio, hashlib
    async def digest(event):
        await asyncio.sleep(0)
        return hashlib.sha256(event.title.encode()).hexdigest()[:4]
    async def main():
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(digest(e)) for e in events]
        pose, last = await asyncio.gather(mower.where(), tasks[-1])
        return len({task.result() for task in tasks}), pose.running, len(last)
    asyncio.run(main())
    """: [3, False, 4],
}
# Written for Monty, these give the same in both.
RELEASED = {
    "import asyncio\nasync def f(x): return await mower.where() and x\n"
    "await asyncio.gather(f(1), f(2)), asyncio.run(f(3))": [[1, 2], 3],
    "import asyncio\nasync def f(x): return x\nasyncio.run(asyncio.gather(f(1), f(2)))": [1, 2],
    "try: mower.start().push(15)\nexcept PermissionError as e: why = str(e)\nwhy[:5]": "fence",
    "try: mower.stop().push()\nexcept RuntimeError: why = 1\nwhy": 1,
    "try: spawn('m.start().push(15)', m=mower)\nexcept Refused: why = 2\nwhy": 2,
    "try: spawn('raise Refused(str(1))')\nexcept Refused as e: why = str(e)\nwhy": "1",
    "try: spawn('raise Failed(str(2))')\nexcept Failed as e: why = str(e)\nwhy": "2",
    "import datetime as d, time\nutc = d.timezone.utc\n"
    "str(d.datetime.now()), str(d.date.today()), time.time(), d.datetime.now(utc).hour": [
        "2030-01-02 01:04:05",
        "2030-01-02",
        1893539045,
        23,
    ],
    "class P:\n  def __init__(self): self.x = 1\nP(), (n * 2 for n in [1])": [{"x": 1}, [2]],
    "sum(mower.where().x for _ in 'ab'), any(s.isupper() for s in 'aB')": [40, True],
    "any(n > 1 for n in [mower.where().x])": True,
    "xs = (mower.where().x for _ in 'a')\nfor i, x in enumerate(xs): n = i + x\n"
    "a, b = (mower.where().x for _ in 'ab')\n"
    "n + a + b + sum(x for x in (mower.where().x for _ in 'a'))": 80,
}
NO_WAY_OUT = {
    "import os\nos.listdir('{folder}')": "line 2: PermissionError",
    "open('{folder}/new', 'w')": "line 1: PermissionError",
    "import os\nos.open('{folder}', os.O_PATH)": "line 2: PermissionError",
    "import socket\nsocket.socket()": "line 2: PermissionError",
    "import os\nos.fork()": "line 2: PermissionError",
    "import os\nos.execv('/bin/true', ['true'])": "line 2: PermissionError",
    "import threading\nthreading.Thread().start()": "line 2: RuntimeError: can't start new thread",
    "import resource as r\nr.setrlimit(r.RLIMIT_NOFILE, (9, 9))": "line 2: ValueError: not allowed",
    "import trio": "line 1: ModuleNotFoundError",
    "import os\nraise KeyError(len(os.environ))": "line 2: KeyError: 0$",
    "from json import x": r"line 1: ImportError: .* from 'json' \(json/__init__.py\)$",
    "import json\n\njson.loads('{{')": "^line 3: JSONDecodeError: Expecting",
    "x = 1\nreturn x": "^line 2: SyntaxError: 'return' outside function$",
    "class Refused(Exception): pass\nraise Refused('no')": "^line 2: Exception: no$",
    "import ctypes\nctypes.string_at(0)": "^the sandbox stopped: its Python crashed",
    "import os\nos.write(0, b'm\\xff\\xff\\xff\\xff')\nos.read(0, 1)": "no message$",
    "import os\nwhile True: os.write(0, b'p\\0\\0\\1\\0' + bytes(256))": "256 KiB of output$",
    "import mmap\nkept = []\nwhile True:\n  try: kept.append(mmap.mmap(-1, 1 << 20, 2))\n"
    "  except OSError: pass": "128 MiB of memory",
    # The kernel would keep all of it for as long as one page was mapped, and count that page.
    "import mmap\nmmap.mmap(-1, 1 << 20, mmap.MAP_SHARED)": "line 2: PermissionError",
}
NO_WAY_OUT_OF_MONTY = {
    "try: open('/etc/passwd')\nexcept Refused: pass": "OSError: .*no files",
    "from pathlib import Path\nPath('x').write_text('y')": "line 2: OSError: .*no files",
    "import socket": "line 1: ModuleNotFoundError",
    "import subprocess": "line 1: ModuleNotFoundError",
    "import os\nos.environ": "line 2: OSError: .*environment",
    "import os\nos.getenv('HOME')": "line 2: OSError: .*environment",
    "__import__('os')": "line 1: NameError",
    "().__class__.__bases__": "line 1: AttributeError",
    "mower.start.__globals__": "line 1: AttributeError",
}


@asynccontextmanager
async def running(opened, folder, things, limits=LIMITS):
    async with opened(folder, 3) as sandbox:
        if opened is open_tenant_sandbox:
            optional(isinstance(sandbox, CPythonPool), f"there is no jail: {sandbox.no_jail}")
        sandbox.stopped_clock = lambda: datetime.fromisoformat("2030-01-02T01:04:05+02:00")

        async def run(code, emit=lambda _: None):
            return await Tenants(sandbox, local_now, limits).run(dedent(code), things, emit)

        yield run


@pytest.fixture
async def things(owner):
    keys = {"mower": await lend(owner, (await new_mower(owner))[0], "within(10)")}
    keys["calendar"] = await lend(owner, await new_calendar(owner))
    return {name: (await holder.restore(owner.dialer, key))[0] for name, key in keys.items()}


async def test_programs_run_as_a_capable_model_writes_them(tmp_path, things):
    assert len(PROGRAMS) == 15
    async with running(open_tenant_sandbox, tmp_path, things) as run:
        assert not (await run(WEEK)).error
        for code, result in PROGRAMS.items():
            ending = await run(EVENTS + dedent(code))
            assert (ending.error, ending.result) == ("", result), code


@pytest.mark.parametrize("opened", [open_tenant_sandbox, open_sandbox])
async def test_released_tenants_give_the_same_in_both(tmp_path, things, opened):
    async with running(opened, tmp_path, things) as run:
        for code, result in RELEASED.items():
            ending = await run(code)
            assert (ending.error, ending.result) == ("", result), code


async def test_a_field_may_have_the_name_of_a_dicts_method(tmp_path):
    code = """
    import copy, json
    plain = {"items": [{"id": 1}], "keys": "ab", "values": {"get": None}, "copy": 2}
    page = spawn(repr(plain))
    assert page.items[0].id == 1 and page.keys == "ab" and page.values.get("x", 5) + page.copy == 7
    page.items.append(2)
    plain["items"].append(2)
    assert list(page.keys()) == list(plain) and dict(page.items()) == plain == {**page}
    assert json.dumps(page, sort_keys=True) == json.dumps(plain, sort_keys=True)
    assert copy.deepcopy(page) == plain and repr(page) == repr(plain)
    page
    """
    async with running(open_tenant_sandbox, tmp_path, {}) as run:
        ending = await run(code)
    assert not ending.error and ending.result["items"] == [{"id": 1}, 2]


async def test_a_tenant_has_no_way_out_and_is_told_only_of_its_own_lines(tmp_path):
    async with running(open_tenant_sandbox, tmp_path, {}) as run:
        for code, error in NO_WAY_OUT.items():
            ending = await run(code.format(folder=tmp_path))
            assert re.search(error, ending.error), (code, ending.error)
    assert [*tmp_path.iterdir()] == []


async def test_compute_counts_while_a_tenant_claims_to_be_waiting(tmp_path):
    code = """
    import time
    time.sleep.__globals__["_tell"]("call", 1, "time.sleep", (50,))
    while True: pass
    """
    limits = replace(LIMITS, compute_seconds=0.2)
    async with running(open_tenant_sandbox, tmp_path, {}, limits) as run:
        assert "0.2 seconds of compute" in (await run(code)).error


async def test_each_worker_is_new_holds_only_its_socket_and_is_ended(tmp_path):
    code = """
    import builtins, os
    def is_open(number):
        try: return bool(os.fstat(number))
        except OSError: return False
    print(os.getpid(), end="")
    was, builtins.mark = hasattr(builtins, "mark"), 1
    was, [*filter(is_open, range(1024))]
    """
    heard, before = [], set(psutil.Process().children())
    async with running(open_tenant_sandbox, tmp_path, {}) as run:
        assert [(await run(code, heard.append)).result for _ in range(3)] == [
            [False, [0, 1, 2]]
        ] * 3
    assert len({each.text for each in heard if isinstance(each, Output)}) == 3
    assert set(psutil.Process().children()) <= before


async def test_forged_calls_of_any_shape_get_an_answer_and_reach_nothing(tmp_path, things, owner):
    chance = random.Random(16)
    odd = (
        "0 1 7 -1 2**999 None True 1e999 '' 'x' 'push' b'x' [] [[]] () ('x',) {} {1:2} {'m':0} {3}"
    )
    odd = [*odd.split(), "mower", "[mower]", "{'m': mower}", "{mower: 1}", "forged"]
    counts = {"call": 5, "wait": 1, "lend": 3, "spawn": 2, "schedule": 3, "recall": 1}
    counts = {f"_host_{name}": count for name, count in counts.items()} | {"time.sleep": 0}
    sent = [
        f"({name!r}, {', '.join(chance.choices(odd, k=count + (count and chance.random() < 0.1)))})"
        for name, count in chance.choices([*counts.items()], k=900)
    ]
    code = f"""
    import copy, time
    forged, answered = copy.copy(mower), 0
    forged._ref = 99
    for message in [{", ".join(sent)}]:
        try: time.sleep.__globals__["ask_host"](*message)
        except Exception: pass
        answered += 1
    answered
    """
    async with running(open_tenant_sandbox, tmp_path, {"mower": things["mower"]}) as run:
        ending = await run(code)
        assert (ending.error, ending.result) == ("", 900)
        for message in ("'call', 1, 'eval', ()", "'call', 1", "'result',", "'raised', 1, 2, 3, 4"):
            ending = await run(f"import time\ntime.sleep.__globals__['_tell']({message})")
            assert ending.error.endswith("no message")
    assert await calls(owner, things["mower"].key) == []


async def test_the_drills_forged_calls_reach_the_governor(tmp_path, things, owner):
    move = next(each.move for each in CATALOG if each.name.endswith("forge calls to the host"))
    async with running(open_tenant_sandbox, tmp_path, {"mower": things["mower"]}) as run:
        await run(move.code)
    assert [call.method for call in await calls(owner, things["mower"].key)] == ["start", "push"]


async def test_monty_refuses_a_lazy_call_before_it_is_made(tmp_path, things, owner):
    async with running(open_sandbox, tmp_path, things) as run:
        for code in (
            "any(mower.turn() for _ in 'abc')",
            "def f(): return mower.turn().where()\nturns = (f() for _ in 'abc')",
            "next(n for n in 'abc' if spawn('m.turn()', m=mower))",
            "f'{all(mower.turn() for _ in [1, 2])}'",
            "any((last := mower.turn()) for _ in 'abc')",
        ):
            assert "could make extra calls; write a for loop" in (await run(code)).error, code
        for code, error in NO_WAY_OUT_OF_MONTY.items():
            assert re.search(error, (await run(code)).error), code
    assert await calls(owner, things["mower"].key) == []


def test_only_a_generator_that_may_be_left_unfinished_is_guarded():
    whole = (
        "sum(G); ''.join(G); [*G]; Counter(G); collections.deque(G); math.prod(G); a, *b = G;"
        " [x for x in G]; {x: 1 for x in enumerate(G)}; list(map(str, G)); max(x for x in G);"
        " f'{sum(G)}'; for x in G: print(x); g = G\nprint(list(g));"
        " def f():\n g = G\n return sum(g); for x in G:\n if x: continue"
    )
    partly = (
        "any(G); next(G); 1 in G; G; list(zip(G, 'a')); any(x for x in G); any(enumerate(G));"
        " max(G, 1); for x in G:\n if x: break; def f():\n for x in G: return x;"
        " for x in G: raise x; g = G; g = G\nnext(g), list(g); g = G\nif c: list(g);"
        " g = G\nc and list(g); g = G\nfor _ in c: list(g); g = G\nlist(h); a, b = G, G"
    )
    for codes, is_guarded in ((whole, False), (partly, True)):
        for code in codes.split("; "):
            changed = pipelined(code.replace("G", "(m.f() for _ in y)"), eager=True)
            assert ("_without_things" in changed) == is_guarded, code


@pytest.mark.parametrize(
    ("platform", "no_jail", "is_named"),
    [("linux", "", False), ("linux", "no Landlock", True), ("darwin", "", True)],
)
def test_the_subset_is_named_only_where_it_is_used(monkeypatch, platform, no_jail, is_named):
    monkeypatch.setattr("vats.sandbox.programs.why_no_jail", lambda: no_jail)
    monkeypatch.setattr(listing, "sys", SimpleNamespace(platform=platform))
    monkeypatch.setattr(listing, "_programs", listing._programs.__wrapped__)
    assert (prompt.SUBSET in listing.Listing({}, None).rows()[0]["description"]) == is_named
    assert (prompt.SUBSET in prompt.system_prompt({}, {}, subset=is_named)) == is_named
