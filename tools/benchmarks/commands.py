"""How long commands take, and how much memory the vats hold."""

import json
import time
from collections.abc import Iterator
from urllib.request import urlopen

import psutil

from benchmarks.rig import Figure, new_rig


def measure() -> Iterator[Figure]:
    starts, pages, sizes = [], [], []
    for _ in range(5):
        with new_rig() as rig:
            starts.append(rig.timed("up", "--detach"))
            status, began = json.loads(rig.fence("status", "--json")), time.perf_counter()
            urlopen(status["page"]).close()
            pages.append(time.perf_counter() - began)
            supervisor = psutil.Process(status["supervisor"])
            processes = [supervisor, *supervisor.children(recursive=True)]
            sizes.append(sum(each.memory_info().rss for each in processes) / 1e6)
    yield Figure("fence up, first time, no model", starts, "s", under=4)
    yield Figure("the first request, which starts the page", pages, "s")
    yield Figure("resident memory of all its processes", sizes, "MB", under=400)
    with new_rig() as rig:
        rig.fence("up", "--detach")
        rig.fence("lend", "mower", "--rule", "within(10)", "--as", "loan")
        yield Figure("fence --help", [rig.timed("--help") for _ in range(15)], "s", under=0.3)
        calls = [rig.timed("call", "loan", "start()") for _ in range(15)]
        yield Figure("fence call, under within(10)", calls, "s", under=0.7)
