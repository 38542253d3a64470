"""An isolated program that has our streams, run from a real shell on a terminal that we hold."""

import os
import re
import select
import shlex
import signal
import sys
import termios
import time

import psutil
import pytest
from support.jailed import write
from support.world import eventually, is_gone, optional

from vats.sandbox.programs import why_no_isolation

_RUNNER = """
import sys, trio
from pathlib import Path
from vats.sandbox.programs import *
async def main():
    here, command = Path.cwd(), ("sh", "-c", sys.argv[1])
    async with running(JailedProgram(
        command, {"PS1": "inner> "}, here, here / "home", JailGrants(),
        isolation=Isolation(ports=(3128,)), streams="ours",
    )) as run, trio.open_nursery() as nursery:
        async def tell():
            while await run.listeners[3128].accept():
                run.tell("a call waits")
        nursery.start_soon(tell)
        await run.wait()
        nursery.cancel_scope.cancel()
    return shell_status(run.returncode)
sys.exit(trio.run(main))
"""


class Shell:
    """Dash mends no terminal after a command, as bash would, so what is left shows."""

    def __init__(self, folder):
        self.folder, self._unread = folder, ""
        runner = shlex.join([sys.executable, str(write(folder / "runner.py", _RUNNER))])
        write(folder / "jailed", f'#!/bin/sh\nexec {runner} "$@"', 0o755)
        self.master, slave = os.openpty()
        termios.tcsetwinsize(slave, (30, 90))
        self.settings = termios.tcgetattr(slave)
        pid = os.posix_spawnp(
            "sh",
            ["sh", "-i"],
            {**os.environ, "PS1": "outer> ", "PATH": f"{folder}:{os.environ['PATH']}"},
            setsid=True,
            setsigdef=signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP},
            file_actions=[
                (os.POSIX_SPAWN_OPEN, n, os.ttyname(slave), os.O_RDWR, 0) for n in range(3)
            ],
        )
        self.process, self._slave = psutil.Process(pid), slave
        self.until("outer> ")
        self.type(f"cd {folder}\n", "outer> ")

    def type(self, keys, awaited):
        os.write(self.master, keys.encode())
        return self.until(awaited)

    def until(self, pattern):
        while not (found := re.search(pattern, self._unread)):
            assert select.select([self.master], [], [], 30)[0], self._unread
            self._unread += os.read(self.master, 4096).decode()
        shown, self._unread = self._unread[: found.end()], self._unread[found.end() :]
        return shown

    def status(self):
        """Of the last command, which must have left the terminal as it was."""
        assert termios.tcgetattr(self.master) == self.settings
        return int(re.findall(r"=(\d+)", self.type("echo =$?\n", "outer> "))[0])

    def close(self):
        for each in [*self.process.children(), self.process]:
            each.kill()
        self.process.wait()
        os.close(self.master), os.close(self._slave)


@pytest.fixture
def shell(tmp_path):
    optional(not why_no_isolation(), str(why_no_isolation()))
    made = Shell(tmp_path)
    yield made
    made.close()


def test_a_shell_inside_has_colours_a_size_and_job_control(shell):
    shell.type("jailed 'exec sh -i'\n", "inner> ")
    shown = shell.type("stty size; printf '\\033[31mred\\n'; stat -Lc =%d $(tty)\n", "inner> ")
    assert "30 90\r\n\x1b[31mred\r\n" in shown
    assert f"={os.fstat(shell._slave).st_dev}\r" not in shown  # Another terminal altogether.

    shell.type(
        "sh -c 'trap \"stty size; exit\" WINCH; echo $((6*7)); while :; do sleep .05; done'\n", "42"
    )
    termios.tcsetwinsize(shell.master, (40, 100))
    shell.until(r"40 100\s+inner> ")

    shell.type("sh -c 'echo $((6*7)); exec cat'\n", "42")
    shell.type("\x1a", r"Stopped.*\s+inner> ")
    shell.type("fg\nping\n", r"(?s)ping.*ping")
    shell.type("\x03", "inner> ")

    typing = 'import fcntl, termios; fcntl.ioctl(0, termios.TIOCSTI, b"x")'
    assert "not permitted" in shell.type(f"/usr/bin/python3 -Sc '{typing}'\n", "inner> ")
    knock = "bash -c ': </dev/tcp/127.0.0.1/3128'"
    shell.type(f"{knock}; read a\n", "\r\na call waits\r\n")
    shell.type("\n", "inner> ")
    shell.type(f"stty -icanon; {knock}; read a; exit 7\n", "\a\x1b]9;a call waits\x1b")
    shell.type("\n", "outer> ")
    assert shell.status() == 7


def test_ctrl_z_suspends_the_whole_run_and_ctrl_c_ends_it(shell):
    shell.type("jailed 'setsid sleep 99 & printf \"\\033[?25l$((6*7))\"; exec tr a b'\n", "42")
    [sleep] = eventually(
        lambda: [each for each in shell.process.children(recursive=True) if each.name() == "sleep"]
    )
    shell.type("\x1a", "outer> ")
    assert shell.status() == 128 + signal.SIGTSTP
    while sleep.status() != psutil.STATUS_STOPPED:
        time.sleep(0.01)
    shell.type("fg\naaa\n", "bbb")
    assert "\x1b[?25h" in shell.type("\x03", "outer> ")
    assert shell.status() == 128 + signal.SIGINT


def test_pipes_files_and_the_terminal_can_be_mixed(shell):
    kinds = "for n in 0 1 2; do test -t $n && printf T || printf -; done"
    secret = "stty -echo </dev/tty; echo $((6*7)); read a </dev/tty; echo ${#a}"
    shown = shell.type(f"echo piped | jailed '{kinds}; cat; echo bad >&2; {secret}' 2>err\n", "42")
    assert "-T-piped\r\n" in shown
    assert "hush" not in shell.type("hush\n", r"4\s+outer> ")
    assert (shell.folder / "err").read_text() == "bad\n" and shell.status() == 0

    shell.type(f"jailed '{kinds}; echo; cat' | cat\n", "T-T\r\n")
    shell.type("line\n", "line\r\nline\r\n")
    assert shell.type("\x04", "outer> ") == "outer> "  # Echoed once, and not twice.
    shell.type("jailed 'echo $((6*7)); wc -c' | cat\n", "42")
    shell.type("line\n\x04", r"(?s)5\r.*outer> ")

    write(shell.folder / "in", "one\ntwo\n")
    script = "read a; echo $a; echo bad >&2; test -p /dev/stdin && echo last"
    shell.type(f"(jailed '{script}'; cat) <in >out 2>&1\n", "outer> ")
    assert (shell.folder / "out").read_text() == "one\nbad\nlast\ntwo\n"


def test_it_cannot_reach_the_other_end_of_a_pipe(shell):
    hostile = "read a; echo $a; exec 3<&0; echo echo in | dd of=/proc/self/fd/3 oflag=nonblock"
    write(shell.folder / "script", f"jailed '{hostile}' 2>err\nits line\necho next\n")
    shell.type("cat script | bash >out\n", "outer> ")
    assert (shell.folder / "out").read_text() == "its line\nnext\n"

    steal = "dd if=/proc/self/fd/3 iflag=nonblock 3>&1 >/dev/null; seq 9999"
    shell.type("mkfifo go\n", "outer> ")
    shell.type(f"(echo ours; jailed '{steal}'; : >go) | (: <go; sed -n '1p;$p') >out\n", "outer> ")
    assert (shell.folder / "out").read_text() == "ours\n9999\n"
    shell.type("seq 99999 | jailed cksum >out; seq 99999 | cksum >>out\n", "outer> ")
    assert len(set((shell.folder / "out").read_text().splitlines())) == 1


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_all_of_it_ends_with_us(shell, number):
    shell.type("jailed 'trap \"exit 5\" TERM; setsid sleep 99 & echo $((6*7)); wait'\n", "42")
    ours, *family = shell.process.children(recursive=True)
    ours.send_signal(number)
    shell.until("outer> ")
    deadline = time.monotonic() + 60
    while not all(map(is_gone, family)):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    assert number == signal.SIGKILL or shell.status() == 5
