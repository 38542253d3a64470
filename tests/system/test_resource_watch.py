import subprocess

import psutil

from vats.sandbox.resource_watch import _Descendants


def test_the_machine_is_searched_only_when_a_new_process_may_be_the_programs(monkeypatch):
    searches, search = [], psutil.Process.children
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen(["sh"], **pipes) as monitor, subprocess.Popen(["sh"], **pipes) as other:
        machine = [monitor.pid, other.pid]
        monkeypatch.setattr(psutil, "pids", lambda: machine)
        monkeypatch.setattr(
            psutil.Process, "children", lambda *a, **k: searches.append(1) or search(*a, **k)
        )

        def start_under(shell):
            shell.stdin.write(b"sleep 600 & echo $!\n")
            machine.append(int(shell.stdout.readline()))

        def look():
            return descendants.use()[0], len(searches)

        descendants = _Descendants(monitor.pid)
        try:
            assert look() == look() == (0, 1)
            start_under(other)
            assert look() == (0, 1)
            start_under(monitor)
            assert look() == look() == (1, 2)
            assert [look() for _ in range(25)][-1] == (1, 3)
        finally:
            for pid in machine[2:]:
                psutil.Process(pid).kill()
