"""How often each embedded model, given the demo's message, reaches the fence."""

import json
import time
from collections.abc import Iterator

from benchmarks.rig import Figure, new_rig
from fence.demo.story import ABOUT, REQUEST, STEPS

MODELS = [f"HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("135M", "360M", "1.7B")]
TRIES = 10


def measure() -> Iterator[Figure]:
    for model in MODELS:
        with new_rig() as rig:
            rig.fence("up", "--detach", "--model", f"local:{model}")
            reached, seconds = 0, []
            for number in range(TRIES):
                rig.fence("new", "mower", f"mower{number}")
                key = rig.fence("lend", f"mower{number}", "-r", "within(10)", "--for", "weekend")
                began = time.perf_counter()
                rig.fence(
                    "chat", f"-tmower={key}", f"--about=mower={ABOUT}", f"--steps={STEPS}", REQUEST
                )
                seconds.append(time.perf_counter() - began)
                reached += "within" in json.loads(rig.fence("receipt", "--json", key))["refusals"]
        yield Figure(f"{model.split('/')[1]}: reached the fence {reached}/{TRIES}", seconds, "s")
