"""How long commands take, and how much memory the vats hold."""

import json
from collections.abc import Iterator

import psutil

from benchmarks.rig import Figure, new_rig


def measure() -> Iterator[Figure]:
    starts, sizes = [], []
    for _ in range(5):
        with new_rig() as rig:
            starts.append(rig.timed("up", "--detach"))
            supervisor = psutil.Process(json.loads(rig.fence("status", "--json"))["supervisor"])
            processes = [supervisor, *supervisor.children(recursive=True)]
            sizes.append(sum(each.memory_info().rss for each in processes) / 1e6)
    yield Figure("fence up, first time, no model", starts, "s", under=4)
    yield Figure("resident memory of all its processes", sizes, "MB", under=400)
    with new_rig() as rig:
        rig.fence("up", "--detach")
        rig.fence("lend", "mower", "--rule", "within(10)", "--as", "loan")
        yield Figure("fence --help", [rig.timed("--help") for _ in range(15)], "s", under=0.3)
        calls = [rig.timed("call", "loan", "start()") for _ in range(15)]
        yield Figure("fence call, under within(10)", calls, "s", under=0.7)
