"""The answer of last resort, made only from what the governor recorded."""

from collections import Counter
from collections.abc import Iterator, Sequence

from harness.agents.guards import Outcome
from vats.expressions import exactly

_MOST_LINES = 10
_LONGEST_VALUE = 60
_NOT_DONE = {
    "refused": "Not done, because it was not allowed",
    "kept": "Not done yet, but kept for the owner to review",
    "failed": "Not done, because it failed",
    "unknown": "Tried, but I cannot tell whether it took effect",
}


def fallback_reply(calls: Sequence[Outcome], *, is_whole: bool = True) -> str:
    """`is_whole` is false if some of the record could not be read."""
    lines = list(dict.fromkeys(_lines(calls)))
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES:] = [f"There are {len(lines) - _MOST_LINES} more on the receipt."]
    if not is_whole:
        lines.append("Some of the record could not be read, so more may have been done.")
    elif not any(call.is_change or (call.status == "unknown" and not call.reads) for call in calls):
        lines.append("Nothing was changed.")
    return "\n".join(["I can only tell you what is on record.", *lines])


def _lines(calls: Sequence[Outcome]) -> Iterator[str]:
    counts = Counter(_deed(call) for call in calls if call.is_change)
    for call in calls:
        what = f"{call.method} on {call.thing}"
        if call.status != "ok":  # Its arguments are only the model's word.
            yield f"{_NOT_DONE[call.status]}: {what}."
        elif call.reads:
            yield f"Looked at {call.thing}."
        else:
            given = [
                f"{name} {_short(exactly(value))}"
                for name, value in call.args.items()
                if value or value is False
            ]
            times = counts[_deed(call)]
            details = f", with {', '.join(given)}" if given else ""
            yield f"Done: {what}{details}{f' ({times} times)' if times > 1 else ''}."


def _deed(call: Outcome) -> str:
    return repr((call.thing, call.method, call.args))


def _short(text: str) -> str:
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}..."
