"""The whole drill, as a user runs it."""

import json
import time
from collections.abc import Iterator

from benchmarks.rig import Figure, new_rig


def measure() -> Iterator[Figure]:
    with new_rig() as rig:
        began = time.perf_counter()
        report = json.loads(rig.fence("drill", "--json"))  # It fails if an attempt gets out.
        seconds = time.perf_counter() - began
    held = sum(each["result"] == "held" for each in report["catalog"]["attempts"])
    yield Figure(f"fence drill, {held} attempts held", [seconds], "s", under=300)
