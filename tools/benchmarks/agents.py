"""What the harness adds to a turn of the calendar assistant, against asking its model directly."""

import time
from collections.abc import Callable, Iterator
from pathlib import Path

import openai

import fence
from benchmarks.endpoint import instant_model
from benchmarks.rig import Figure

SPEC = Path(__file__).resolve().parents[2] / "examples/calendar/assistant.toml"
CONVERSATIONS, TURNS = 8, 5


def _milliseconds(work: Callable[..., object], *arguments: object) -> float:
    began = time.perf_counter()
    work(*arguments)
    return (time.perf_counter() - began) * 1000


def measure() -> Iterator[Figure]:
    with instant_model() as url, fence.open(temporary=True, model="instant", base_url=url) as home:
        home.new("calendar", "calendar")
        completions, added = openai.OpenAI(base_url=url, api_key="none").chat.completions, []

        def directly() -> None:
            list(
                completions.create(
                    model="any", messages=[{"role": "user", "content": "Ready?"}], stream=True
                )
            )

        for _ in range(CONVERSATIONS):
            say = home.converse(SPEC).say
            added += [_milliseconds(say, "Ready?") - _milliseconds(directly) for _ in range(TURNS)]
    yield Figure("the harness adds to an agent's turn", added, "ms", under=50)
