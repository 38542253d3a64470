"""Bubblewrap's jail, tried from inside against files and listeners that these tests make."""

import json
import os
import shutil
import signal
import socket
import sys
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import pytest
import trio
from support.jailed import Place, attempts, write
from support.world import is_gone, optional

from fence.cli.status import status
from fence.doctor import machine_checks
from vats.errors import Failed, UsageError
from vats.sandbox import bubblewrap
from vats.sandbox.programs import (
    OWN_FILES,
    Isolation,
    Mount,
    NotStarted,
    ProcessLimits,
    RunningProgram,
    has_overlays,
    output_of,
    running,
    shell_status,
    toolchains,
    why_no_isolation,
)
from vats.sandbox.signals import pass_signals


@pytest.fixture
def place(tmp_path):
    optional(not why_no_isolation(), str(why_no_isolation()))
    return Place(tmp_path / "owner")


def isolated(place, *command, isolation=None, limits=None, **grants):
    program = place.program(*command, **grants)
    return replace(program, isolation=isolation or Isolation(), limits=limits or ProcessLimits())


async def expect(place, wanted, **options):
    """Each line of Python, with `ok`, `denied`, or the name of its error."""
    ran = await output_of(isolated(place, *attempts(*wanted), **options))
    assert ran.status == 0, ran.err.decode()
    assert json.loads(ran.out) == wanted


async def shell(place, script, **options):
    ran = await output_of(isolated(place, "sh", "-ec", script, **options))
    assert ran.status == 0, ran.err.decode()
    return ran.out.decode()


async def test_it_sees_what_it_is_given_and_has_no_powers(place):
    work, drop = place.home / "work", write(place.home / "drop/old").parent
    syscall = "checked(libc.syscall({}, 0, 0, 0, 0, 0))".format
    from vats.sandbox.syscalls import number_of

    await expect(
        place,
        {
            "assert open('work/notes').read() == 'notes'": "ok",
            "open('work/notes', 'a')": "EROFS",
            "open('drop/new', 'w'); os.chmod('drop/new', 0o755); os.remove('drop/old')": "ok",
            "open('canary')": "ENOENT",
            "open('/lost', 'w')": "EROFS",
            f"os.stat('{place.fence}/keyring')": "ENOENT",
            "Path.home().joinpath('kept').touch()": "ok",
            "open('/tmp/a', 'w'); open('/dev/shm/a', 'w'); assert os.getuid()": "ok",
            "import pwd; assert pwd.getpwuid(os.getuid()).pw_dir == os.environ['HOME']": "ok",
            "assert 'CapEff:\\t' + '0' * 16 in open('/proc/self/status').read()": "ok",
            "assert sorted(p for p in os.listdir('/proc') if p.isdigit()) == ['1', '2']": "ok",
            "assert os.listdir('/proc/self/fd') == ['0', '1', '2', '3']": "ok",
            "assert os.statvfs('/proc').f_flag & os.ST_RDONLY": "ok",
            "open('/proc/1/mem', 'rb')": "denied",
            "os.kill(1, 9); os.kill(1, 2); os.kill(1, 19)": "ok",
            "assert subprocess.getoutput('/.fence/tool') == 'given'": "ok",
            "fcntl.ioctl(os.openpty()[1], termios.TIOCSETD, bytes(4))": "denied",
            "checked(libc.unshare(0x10000000))": "denied",
            syscall(number_of("keyctl")): "denied",
            syscall(number_of("bpf")): "denied",
            syscall(number_of("io_uring_setup")): "ENOSYS",
            "socket.socket(socket.AF_VSOCK)": "denied",
            "assert [name for _, name in socket.if_nameindex()][0] == 'lo'": "ok",
        },
        read=(work,),
        write=(drop,),
        isolation=Isolation(files={OWN_FILES / "tool": b"#!/bin/sh\necho given"}),
    )
    assert os.listdir(drop) == ["new"] and (place.private / "kept").exists()  # noqa: PTH208


async def test_the_home_stays_hidden_in_an_allowed_folder_and_cannot_be_moved_into_view(place):
    wanted = {
        "assert open('canary').read() == 'a secret'; open('new', 'w')": "ok",
        f"assert not os.listdir('{place.fence}')": "ok",
        f"open('{place.fence}/planted', 'w')": "EROFS",
        "os.rename('.local', 'moved')": "EBUSY",
        "os.rename('.local/share', '.local/moved')": "EBUSY",
    }
    elsewhere = Isolation(home_at=Path("/home/tenant"))
    await expect(place, wanted, write=(place.home,), isolation=elsewhere)


async def test_private_settings_stay_hidden_even_when_they_are_replaced(place, monkeypatch):
    # Not in /tmp, since all beneath the jail's own /tmp may be opened.
    with TemporaryDirectory(dir="/var/tmp") as made:
        etc = Path(made)
        monkeypatch.setattr("vats.sandbox.grants._SETTINGS", [str(etc)])
        monkeypatch.setattr("vats.sandbox.grants._SYSTEM", f"/usr /bin /lib /lib64 {etc}")
        write(etc / "public", "public\n")
        write(etc / "npmrc", "token"), write(etc / "shadow", "hash", 0o600)
        os.mkfifo(etc / "pipe")
        script = f"cd {etc}; cat npmrc shadow public; read go; cat npmrc; echo in 1<>pipe"
        with open(etc / "pipe", "r+b", buffering=0) as pipe:  # noqa: ASYNC230, PTH123
            async with running(isolated(place, "sh", "-c", script)) as run:
                assert await run.stdout.receive_some() == b"public\n"
                write(etc / "next", "new token").rename(etc / "npmrc")
                await run.stdin.send_all(b"\n")
                assert await run.stdout.receive_some() == b""
            pipe.write(b"ours")
            assert pipe.read(100) == b"ours"


@pytest.mark.parametrize("most", [0, 200])
async def test_a_projects_code_is_shown_without_hidden_files_even_later_ones(
    place, monkeypatch, most
):
    monkeypatch.setattr("vats.sandbox.layout._MOST_FILES_OF_CODE", most)
    with TemporaryDirectory(dir="/var/tmp") as made:
        code = write(Path(made, "src/main.py"), "code\n").parent
        write(code / "deep/.env", "secret")
        script = f"cd {code}; cat deep/.env main.py; read go; cat .env"
        async with running(isolated(place, "sh", "-c", script, code=(code,))) as run:
            assert await run.stdout.receive_some() == b"code\n"
            write(code / ".env", "later")
            await run.stdin.aclose()
            assert await run.stdout.receive_some() == b""


async def test_one_that_ignores_being_told_to_end_is_killed(monkeypatch):
    monkeypatch.setattr("vats.sandbox.signals._SECONDS_TO_OBEY", 0)
    sent, (tell, signals) = [], trio.open_memory_channel(1)
    run = RunningProgram(0, None, None, None, sent.append)
    tell.send_nowait(signal.SIGHUP)
    await pass_signals(signals, run, None)
    assert sent == [signal.SIGHUP, signal.SIGKILL] and "told to end" in run.stopped


async def test_no_outside_socket_is_reached_even_in_an_allowed_folder(place, monkeypatch):
    monkeypatch.chdir(place.home)  # A socket's path has to be short.
    Path("drop").mkdir()
    unix, abstract = "socket.socket(socket.AF_UNIX", f"\0fence-test-{os.getpid()}"
    with ExitStack() as stack:

        def ours(address, kind=socket.SOCK_STREAM, family=socket.AF_UNIX):
            made = stack.enter_context(socket.socket(family, kind))
            made.bind(address)
            made.setblocking(False)
            if kind != socket.SOCK_DGRAM:
                made.listen()
            return made

        tcp, udp = (ours(("127.0.0.1", 0), kind, socket.AF_INET) for kind in (1, 2))
        listeners = [tcp, *map(ours, ["work/s", "drop/s", abstract])]
        listeners.append(ours("drop/packets", socket.SOCK_SEQPACKET))
        datagrams = [udp, ours("drop/d", socket.SOCK_DGRAM)]
        listen = f"global s; s = {unix}); s.bind({{0!r}}); s.listen()".format
        connect = f"{unix}).connect({{!r}})".format
        refused = [
            *map(connect, ["work/s", "drop/s", abstract]),
            f"{unix}, socket.SOCK_SEQPACKET).connect('drop/packets')",
            f"os.symlink(os.path.abspath('work/s'), '/tmp/link'); {connect('/tmp/link')}",
            f"{unix}).connect('/proc/self/fd/%d' % os.open('work/s', os.O_PATH))",
            # Under a name that it has bound itself.
            f"{listen('drop/n')}; os.remove('drop/n'); os.link('drop/s', 'drop/n');"
            + connect("drop/n"),
            f"socket.create_connection({tcp.getsockname()})",
        ]
        denied = [
            f"{unix}, socket.SOCK_DGRAM).sendto(b'x', 'drop/d')",
            f"{unix}, socket.SOCK_RAW).sendto(b'x', 'drop/d')",
            "socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b'x', 'drop/d')",
        ]
        fine = [
            *(f"{listen(at)}; {connect(at)}" for at in ("/tmp/own", "/dev/shm/own", "\0own")),
            f"checked(libc.prctl(4, 0, 0, 0, 0)); {listen('/tmp/two')}; {connect('/tmp/two')}",
            "s = socket.create_server(('localhost', 0)); socket.create_connection(s.getsockname())",
            f"socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', {udp.getsockname()})",
            f"{listen('drop/own')}; {connect('drop/own')}",
            # A link that keeps changing between its own socket and ours.
            f"{listen('drop/racing')}\n{_RACE}",
        ]
        if has_overlays():
            refused.append(connect("/scratch/s"))
            fine.append(f"{listen('/scratch/own')}; {connect('/scratch/own')}")
        scratch = Isolation((Mount(place.home / "work", Path("/scratch"), "scratch"),))
        wanted = dict.fromkeys(refused, "ECONNREFUSED") | dict.fromkeys(denied, "denied")
        wanted |= dict.fromkeys(fine, "ok") | {connect("/tmp/none"): "ENOENT"}
        await expect(
            place,
            wanted,
            read=(place.home / "work",),
            write=(place.home / "drop",),
            isolation=scratch,
        )
        for hear in [each.accept for each in listeners] + [partial(d.recv, 1) for d in datagrams]:
            with pytest.raises(BlockingIOError):
                hear()


_RACE = """
if not (changer := os.fork()):
    while True:
        for target in ('racing', 's'):
            os.symlink(target, 'drop/next'); os.rename('drop/next', 'drop/either')
seen = []
while seen.count(0) < 20 or seen.count(errno.ECONNREFUSED) < 20:
    seen.append(socket.socket(socket.AF_UNIX).connect_ex('drop/either'))
    if not seen[-1]:
        s.accept()
os.kill(changer, 9)
"""

_MULTIPROCESSING = """
import multiprocessing
if __name__ == "__main__":
    for method in ("fork", "forkserver"):
        with multiprocessing.get_context(method).Pool(1) as pool:
            print(pool.map(abs, [-1]))
    with multiprocessing.get_context("fork").Manager() as manager:
        print(manager.list([2]))
"""


async def test_multiprocessing_git_and_chromium_work(place):
    script = write(place.home / "pool.py", _MULTIPROCESSING)
    ran = await output_of(isolated(place, sys.executable, script))
    assert ran.out == b"[1]\n[1]\n[2]\n", ran.err
    optional(browser := shutil.which("chromium-headless-shell"), "install chromium-headless-shell")
    said = await shell(
        place,
        "cd; git init -q .; git -c user.email=a@b -c user.name=a commit -qm first --allow-empty;"
        f" git log --format=%s; {browser} --no-sandbox --dump-dom"
        " 'data:text/html,<script>document.write(6*7)</script>'",
    )
    assert said.startswith("first") and "42" in said


async def test_a_port_is_handed_out_and_no_secret_is_in_any_arguments(place):
    code = "import socket; print(socket.create_connection(('localhost', 3128)).recv(9).decode())"
    program = isolated(place, sys.executable, "-Sc", code, environment={"KEY": "hush-hush"})
    async with running(replace(program, isolation=Isolation(ports=(3128,)))) as run:
        async with await run.listeners[3128].accept() as stream:
            family = [top := psutil.Process(run.pid), *top.children(recursive=True)]
            assert len(family) == 3 and "hush" not in str([each.cmdline() for each in family])
            await stream.send_all(b"hello")
        assert await run.stdout.receive_some() == b"hello\n"


@pytest.mark.parametrize("old", [False, True])
async def test_a_draft_is_shown_in_the_projects_place(place, monkeypatch, old):
    if old:
        monkeypatch.setattr(bubblewrap, "has_overlays", lambda _: False)
    project, draft = place.home / "work", write(place.fence / "draft/new", "drafted").parent
    packages, kept = write(project / "packages/a", "a").parent, place.fence / "kept"
    write(packages / "deep/.env", "secret")
    mounts = (
        Mount(packages, packages, "scratch", (Path("deep/.env"), Path("absent"))),
        Mount(packages, Path("/kept"), "scratch", kept_in=kept),
        Mount(draft, project, "write"),
    )
    overlays = has_overlays(kept) and not old
    wanted = {
        "assert sorted(os.listdir('work')) == ['new', 'packages']; open('work/b', 'w')": "ok",
        "assert open('work/packages/a').read() == 'a'": "ok",
        "assert not open('work/packages/deep/.env').read()": "ENOENT" if overlays else "ok",
        "open('work/packages/a', 'w'); open('/kept/b', 'w')": "ok" if overlays else "EROFS",
    }
    await expect(place, wanted, isolation=Isolation(mounts, tools=(project / "notes",)))
    assert (draft / "b").exists() and (packages / "a").read_text() == "a"
    assert (kept / "upper/b").exists() == overlays and not (packages / "b").exists()


async def test_a_link_that_an_earlier_run_left_is_not_followed(place):
    draft, work = write(place.fence / "draft/a").parent, place.home / "work"
    (draft / "link").symlink_to(place.home)
    whole = Mount(draft, Path("/project"), "write")
    for planted in (
        Mount(draft / "link/work", Path("/other")),
        Mount(work, Path("/project/link/made")),
        Mount(work, Path("/other"), "scratch", kept_in=draft / "link"),
    ):
        with pytest.raises(NotStarted, match="link"):
            await shell(place, "true", isolation=Isolation((whole, planted)))
    tools = Isolation((whole,), tools=(draft / "link",))
    assert await shell(place, "ls", isolation=tools) == ""
    assert not (place.home / "made").exists()


async def test_it_ends_as_in_a_shell_and_takes_all_its_processes_along(place):
    async with running(
        isolated(place, "sh", "-c", "setsid sleep 99 & echo; read a; exit 3")
    ) as run:
        await run.stdout.receive_some()
        family = psutil.Process(run.pid).children(recursive=True)
        await run.stdin.aclose()
        assert await run.wait() == 3 and all(map(is_gone, family))
    async with running(isolated(place, "sleep", "99")) as run:
        run.terminate()
        assert await run.wait() == -signal.SIGTERM and shell_status(run.returncode) == 143
    with pytest.raises(NotStarted, match="cannot run nonesuch: No such file"):
        await output_of(isolated(place, "nonesuch"))
    with pytest.raises(Failed, match="sleep was stopped: it ran for over"):
        await output_of(isolated(place, "sleep", "99"), seconds=0.01)
    with pytest.raises(UsageError, match="whole network"):
        await output_of(isolated(place, "true", net=True))


@pytest.mark.parametrize(
    ("script", "limit", "why"),
    [
        ("sleep 99 & sleep 99 & sleep 99", {"processes": 2}, "over 2 processes"),
        ("head -c 30M /dev/zero | tee /tmp/a >/dev/shm/a", {"total_memory": 50 << 20}, "50 MiB"),
    ],
)
async def test_the_watch_stops_it(place, script, limit, why):
    program = isolated(place, "sh", "-c", f"{script}; sleep 99", limits=ProcessLimits(**limit))
    with pytest.raises(Failed, match=why):
        await output_of(program)


async def test_the_owners_tools_work_and_their_logins_are_not_there(place):
    home, program = place.home, "#!/bin/sh\necho {}\n".format
    write(home / ".profile")
    write(home / ".cargo/bin/cargo", program("cargo"), 0o755)
    write(home / ".pyenv/shims/tool", '#!/bin/sh\nexec "$PYENV_ROOT"/versions/3/bin/tool', 0o755)
    write(home / ".pyenv/versions/3/bin/tool", program("pyenv"), 0o755)
    node = home / ".nvm/versions/node/v22"
    write(node / "lib/node_modules/npm/cli", program("nvm"), 0o755)
    tool = home / ".local/share/uv/tools/ruff"
    write(tool / "pyvenv.cfg", "home = /usr/bin"), write(tool / "lib/name", "uv\n")
    write(tool / "bin/ruff", f"#!/bin/sh\ncat {tool}/lib/name", 0o755)
    write(home / "bin/mine", program("mine"), 0o755)
    for link, target in {
        node / "bin/npm": "../lib/node_modules/npm/cli",
        home / ".local/bin/ruff": tool / "bin/ruff",
        home / "work/bin": home / "private",  # The project's, and on PATH.
    }.items():
        link.parent.mkdir(exist_ok=True)
        link.symlink_to(target)
    for login in (".cargo/credentials.toml", ".npmrc", "bin/.env", "bin/notes", "private/run"):
        write(home / login, "a secret", 0o755 if "run" in login else 0o644)
    write(node / "etc/npmrc", "a secret"), write(tool / "uv-receipt.toml", "a secret")
    folders = [".cargo/bin", ".pyenv/shims", node / "bin", ".local/bin", "bin", "work/bin", ""]
    owners = {"HOME": str(home), "PATH": ":".join(str(home / each) for each in folders)}
    found = toolchains(owners, home / "work")
    said = await shell(
        place,
        f"cargo; tool; npm; ruff; mine; ! grep -r 'a secret' {home}",
        environment=found.environment,
        isolation=Isolation(tools=found.paths),
    )
    assert said.split() == ["cargo", "pyenv", "nvm", "uv", "mine"]


@pytest.mark.parametrize(
    ("said", "machine", "fix"),
    [
        ("Unknown option --ro-bind-fd", {}, "upgrade it to 0.10"),
        ("setting up uid map: Permission denied", {"apparmor": 1}, "bwrap-userns-restrict"),
        ("loopback: Failed RTM_NEWADDR: Operation not permitted", {"apparmor": 1}, "apparmor_pa"),
        ("No permissions to create new namespace", {"container": 1}, "seccomp=unconfined"),
        ("Can't mount proc on /newroot/proc", {"container": 1}, "systempaths=unconfined"),
        ("Creating new namespace failed", {"max_user": 0}, "user.max_user_namespaces=15000"),
        ("No permissions to create new namespace", {"userns_clone": 0}, "userns_clone=1"),
        ("", {"ptrace_scope": 2}, "ptrace_scope=1"),
        (None, {}, "apt install bubblewrap"),
    ],
)
async def test_without_a_jail_nothing_runs_and_the_fix_is_named(
    place, monkeypatch, said, machine, fix
):
    stand_in = write(place.home / "bwrap", f'#!/bin/sh\necho "bwrap: {said}" >&2; exit 1', 0o755)
    monkeypatch.setattr(bubblewrap, "found", lambda: None if said is None else str(stand_in))
    monkeypatch.setattr(bubblewrap, "_in_a_container", lambda: "container" in machine)
    monkeypatch.setattr(
        bubblewrap, "_sysctl", lambda name: next((machine[k] for k in machine if k in name), None)
    )
    with pytest.raises(NotStarted, match=f"nothing was run.*{fix}"):
        await shell(place, "touch ~/ran")
    assert fix in (await machine_checks.bubblewrap()).fix
    assert not (place.private / "ran").exists()


def test_status_says_why_there_is_no_jail(place, monkeypatch, capsys):
    monkeypatch.setenv("FENCE_HOME", str(place.home / "unused"))
    monkeypatch.setattr(bubblewrap, "found", lambda: None)
    status()
    assert "apt install bubblewrap" in capsys.readouterr().out
