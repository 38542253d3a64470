import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st
from support.world import WITHOUT_SYSCALL, calls, eventually, lend, new_mower, optional

from fence.home.clock import local_now
from fence.owner.neighbor_client import NeighborClient
from harness.events import Output
from harness.messages import Lent
from harness.tenants.engines import open_tenant_sandbox
from harness.tenants.family import LIMITS, Tenants
from harness.tenants.pipelining import pipelined
from vats import holder
from vats.sandbox import pool

pytestmark = pytest.mark.cold  # The workers are found among the supervisor's children.


@pytest.fixture
async def key(owner):
    return await lend(owner, (await new_mower(owner))[0], "within(10)")


@pytest.fixture
async def run(owner, world, key):
    async def run(code, **keys):
        events = []
        things = [Lent(name, each) for name, each in (keys or {"mower": key}).items()]
        ending = await NeighborClient(world.home, owner.dialer).run(code, things, events.append)
        return "".join(event.text for event in events if isinstance(event, Output)), ending

    return run


@pytest.mark.parametrize(
    ("code", "printed"),
    [
        (
            "p = mower.start().push().push(cells=2).where()\nprint(p.y, p['y'], p.odometer.y)",
            "17 17 17",
        ),
        (
            "print(mower.start(), 'x' in mower.where(), mower.where() == mower.where())",
            "<Mower> True True",
        ),
        (
            "mower.start()\ntry:\n  while True: mower.push()\nexcept Refused as why: print(why)",
            "fence: 10 cells from start",
        ),
        (
            "try: mower.push().start()\nexcept Failed as why: print(why, mower.where().running)",
            "the mower is parked; call start() first False",
        ),
        ("print(mower.start().push(2).push(20 - mower.where().y).where().y)", "16"),
        ("m = mower.start().turn()\nm.push()\nprint(m.push().push().where().x)", "23"),
        (
            "async def main():\n  await mower.start().push()\n"
            "  print((await mower.where()).y)\nmain()",
            "19",
        ),
        (
            "list = tuple = isinstance = 0\n"
            "print('é', ' a'.strip().upper(), mower.where().get('x'))",
            "é A 20",
        ),
        ("print(mower" + ".turn()" * 149 + ".where().heading)", "east"),
        ("print(spawn('{\"a\": (1, {2}), 3: m.where().x}', m=mower))", "{'a': (1, {2}), 3: 20}"),
        ("print(spawn('m', m=mower).start().push().where().y)", "19"),
        (
            'print(spawn(\'("stub", 0, "Mower", ["turn"], True)\'))',
            "('stub', 0, 'Mower', ['turn'], True)",
        ),
        ("try: spawn('{}[1]')\nexcept KeyError: print('the same')", "the same"),
    ],
    ids=lambda text: ascii(text[:40]),
)
async def test_code_looks_synchronous(run, code, printed):
    output, ending = await run(code)
    assert (output, ending.error) == (printed + "\n", "")


async def test_a_chain_goes_out_before_any_of_it_is_answered(world, owner, key):
    held, _ = await holder.restore(owner.dialer, key)
    sent, send = [], type(held.thing).send

    def counting(self, name, args):
        sent.extend([name] if self.interface.name == "Mower" else [])
        return send(self, name, args)

    async with (
        open_tenant_sandbox(world.home.folder("test"), 2) as sandbox,
        trio.open_nursery() as nursery,
    ):
        with pytest.MonkeyPatch.context() as patch, world.stalled("governor"):
            patch.setattr(type(held.thing), "send", counting)
            code = "mower.start().push().push().turn()\nmower.stop()"
            nursery.start_soon(
                Tenants(sandbox, local_now).run, code, {"mower": held}, lambda _: None
            )
            while len(sent) < 4:
                await trio.sleep(0.01)
            await trio.sleep(0.2)
            assert sent == ["start", "push", "push", "turn"]
    assert len(await calls(owner, key)) == 5


async def test_a_tenants_own_tenant_holds_less_and_spends_the_same_loan(run, owner, key):
    code = 'mower.start()\nspawn("m.turn()\\nm.push(3).push()", m=lend(mower, "max_calls(3)"))\n'
    code += 'spawn("\\n\\nm.turn().turn()", m=lend(mower, "max_calls(1)", to="helper"))'
    _, ending = await run(code)
    assert ending.error == "line 3, in its tenant's line 3: Refused: used up: at most 1 call"
    assert ending.failure["guard"] == "max_calls"
    assert [call.to for call in await calls(owner, key)] == [
        "test",
        *["tenant"] * 3,
        "helper",
        "helper",
    ]


async def test_a_tenant_cannot_pass_its_own_error_off_as_a_refusal(run):
    _, ending = await run("raise Refused('fence: 10 cells from start')")
    assert (ending.error, ending.failure) == (
        "line 1: PermissionError: fence: 10 cells from start",
        None,
    )


@pytest.mark.parametrize(
    ("code", "error"),
    [
        ("x = 1\n(mower\n.start()\n.push())\n1/0", "line 5: ZeroDivisionError"),
        ("\nmower.start(", "line 2: SyntaxError"),
        (
            "mower.psh()",
            "line 1: AttributeError: that thing has no method 'psh'; did you mean push",
        ),
        ("spawn('mower.push()')", r"as in spawn\(code, mower=mower\)"),
        ("mower = Mower()", "line 1: NameError.*`mower` already exists"),
        ("mower.start().push(-1)", "line 1: TypeError: cells in push.. must be a whole number"),
        ("mower.fly()", "line 1: AttributeError"),
        (
            "try: mower.push().push(1/0)\nexcept ZeroDivisionError: pass",
            "Failed: the mower is parked",
        ),
        ("lend(mower, 'deny(psh)')", "line 1: Failed: deny: .*did you mean push"),
        ("spawn('1', n=5)", "line 1: TypeError: n is not a thing"),
        ("spawn('mower.turn()')", "line 1, in its tenant's line 1: NameError"),
        ("_host_call(7, 'turn', (), {}, True)", "line 1: TypeError: that is not one of"),
        ("_host_call(0, '__init__', (), {}, True)", "line 1: TypeError: Mower has no method"),
        ("_host_call([], 1)", "line 1: TypeError"),
        ("def f(): f()\nf()", "line 1: RecursionError"),
        ("while True: pass", "limit of 5 seconds of compute"),
        (
            "x = []\nwhile True:\n  try: x.append('a' * 99999)\n  except BaseException: pass",
            "128 MiB of memory",
        ),
        ("while True:\n  try: print('x' * 99)\n  except BaseException: pass", "256 KiB of output"),
        ("while True:\n  try: spawn('1')\n  except BaseException: pass", "64 tenants"),
        (
            "c = 'spawn(f\"c = {c!r}\\\\n\" + c)'\nspawn(f'c = {c!r}\\n' + c)",
            "line 2, in .*4 generations",
        ),
        ("try: spawn('\"a\" * 10**9')\nexcept BaseException: pass", "128 MiB of memory"),
        (
            "x = [1]\nfor _ in range(40): x = [x, x]\nmower.push(x)",
            "line 3: TypeError: a value is over",
        ),
        ("10 ** 5000", "too large"),
        ("#" * 100_001, "at most 100,000 characters"),
        ("x = " + "-" * 50_000 + "1", "nested too deeply"),
    ],
    ids=lambda text: ascii(text[:30]),
)
async def test_a_tenant_that_goes_wrong_gets_a_clear_error_and_the_next_one_runs(run, code, error):
    output, ending = await run(code)
    assert re.search(error, ending.error), ending.error
    assert len(output) <= LIMITS.output_bytes
    assert (await run("mower.where().x"))[1].result == 20


@pytest.mark.parametrize(
    ("limit", "code", "error"),
    [
        ({"wall_seconds": 2}, "import time\n\ntime.sleep(99)", "line 3: .*2 seconds of wall time"),
        (
            {"host_calls": 50},
            "for _ in range(9): spawn('import time\\nfor _ in range(9): time.sleep(0)')",
            "50 calls",
        ),
        (
            {"compute_seconds": 1},
            "while True: spawn('for _ in range(2_000_000): pass')",
            "1 second of compute",
        ),
        (
            {"output_bytes": 1024},
            "for _ in range(3): spawn('print(\"x\" * 400)')",
            "1 KiB of output",
        ),
    ],
)
@pytest.mark.parametrize("opened", [open_tenant_sandbox, pool.open_sandbox])
async def test_limits_are_shared_by_a_tenant_and_its_descendants(
    tmp_path, opened, limit, code, error
):
    async with opened(tmp_path, 3) as sandbox:
        ending = await Tenants(sandbox, local_now, replace(LIMITS, **limit)).run(
            code, {}, lambda _: None
        )
    assert re.search(error, ending.error), ending.error


async def test_a_tenant_never_sees_a_key(run, shed_key, key):
    code = f"print({key.reveal()!r}, shed.say({key.token[:9]!r} + {key.token[9:]!r}))"
    assert (await run(code, shed=shed_key))[0] == "[key] [key]\n"


async def test_a_tenant_passes_one_thing_to_another(run, owner):
    _, yard_key = await new_mower(owner)
    factory_key = await owner.new("factory", "factory")
    code = "factory.make(lend(yard, 'deny(regrow)').cutter()).start().push()\nyard.cells()"
    _, ending = await run(code, factory=factory_key, yard=yard_key)
    assert ending.result == [{"x": 20, "y": 19}, {"x": 20, "y": 20}]


expressions = st.recursive(
    st.sampled_from(["'é a'", "s", "f'{s.strip().upper()}'"]),
    lambda inner: st.one_of(
        inner.map("{}.strip()".format),
        inner.map("({}\n).upper().title()".format),
        inner.map("{}.split('x').pop()[0:]".format),
        st.builds("{}.replace({}, 'b').lower()".format, inner, inner),
    ),
)


@given(expressions)
def test_splicing_changes_neither_meaning_nor_lines(source):
    names = {"s": " S ", "_link": lambda value: value, "_wait": lambda value: value}
    assert eval(pipelined(source), names) == eval(source, names)
    assert pipelined(source).count("\n") == source.count("\n")


def require_jail(world):
    jail = world.json("status", "--json")["jail"]
    optional(jail["on"], f"there is no jail here: {jail['why_not']}")


def test_workers_run_inside_the_jail(world):
    require_jail(world)
    with world.started("run", "-") as tenant:
        tenant.stdin.write("import time\nprint(1)\ntime.sleep(50)")
        tenant.stdin.close()
        tenant.stdout.readline()
        found = world.about_processes("cmdline", "pid", "environ")
        workers = [each for each in found if "__worker__" in str(each["cmdline"])]
        assert workers and all(each["environ"] == {} for each in workers)
        statuses = [Path(f"/proc/{each['pid']}/status") for each in workers]
        eventually(lambda: all("Seccomp:\t2" in each.read_text() for each in statuses))


@pytest.mark.parametrize(
    "action",
    [
        "open(sample).read()",
        "open(sample, 'w')",
        "os.listdir(os.path.dirname(sample))",
        "socket.socket()",
        "socket.socket(socket.AF_UNIX)",
        "os.fork()",
        "os.execv('/bin/true', ['true'])",
        "os.kill(os.getppid(), 0)",
    ],
)
def test_montys_jail_refuses_what_works_outside_it(world, tmp_path, action):
    require_jail(world)
    (sample := tmp_path / "sample").write_text("private")
    script = f"""
import os, socket, sys
from pathlib import Path
from vats.sandbox.jail import confine
sample, worker = {str(sample)!r}, Path({pool.find_monty_binary()!r})
if sys.argv[1] == "jailed": confine(worker)
try: {action}
except PermissionError: os._exit(13)
os._exit(0)
"""
    statuses = [subprocess.call([sys.executable, "-c", script, how]) for how in ("free", "jailed")]
    assert statuses == [0, 13]


def test_status_says_which_python_and_with_no_jail_tenants_still_run(world, idle):
    require_jail(world)
    assert "tenants are CPython" in world.out("status")
    assert world.json("status", "--json")["tenants"] == "cpython"
    idle.inside = [sys.executable, "-c", WITHOUT_SYSCALL, "landlock_restrict_self", "1"]
    idle.fence("up", "--detach")
    assert re.search(
        r"jail +not available \(.+\); tenants have the Monty sandbox alone", idle.out("status")
    )
    assert idle.out("run", "-", stdin="6 * 7") == "42"
    assert "ModuleNotFoundError" in idle.fence("run", "-", stdin="import ctypes", status=1).stderr
