"""A receipt: what was really done with a loan, from the governor's record and not from a model."""

import json
from collections import Counter
from collections.abc import AsyncIterable
from dataclasses import dataclass, field

from vats.interfaces import Values
from vats.views import PRUNED, EntryView

_MOST_LINES = 12  # Of each sort.
_LONGEST_CALL = 120


@dataclass
class Receipt:
    reads: int = 0
    running: int = 0
    changes: Counter[tuple[str, str]] = field(default_factory=Counter)  # By thing and method.
    refusals: Counter[str] = field(default_factory=Counter)  # By rule.
    failures: Counter[tuple[str, str]] = field(default_factory=Counter)
    unknown: Counter[tuple[str, str]] = field(default_factory=Counter)
    unreadable: list[str] = field(default_factory=list)  # Why a thing's record is not in here.
    _last: dict[tuple[str, object], EntryView] = field(default_factory=dict)
    _varied: set[tuple[str, str]] = field(default_factory=set)

    @classmethod
    async def of(cls, pages: AsyncIterable[list[EntryView]]) -> "Receipt":
        receipt = cls()
        async for page in pages:
            for call in page:
                receipt.add(call, call.thing)
        return receipt

    def add(self, call: EntryView, thing: str) -> None:
        """`thing` is the name that the reader knows it by."""
        what = (thing, call.method)
        if call.outcome == "failed":
            self.failures[what] += 1
            self._last["failed", what] = call
        elif call.verdict == "refused":
            self.refusals[call.rule] += 1
            self._last["refused", call.rule] = call
        elif call.is_running:
            self.running += 1
        elif call.reads:
            self.reads += 1
        elif call.outcome == "unknown":
            self.unknown[what] += 1
        else:
            self.changes[what] += 1
            if self._last.get(("ok", what), call).args != call.args:
                self._varied.add(what)
            self._last["ok", what] = call

    def lines(self) -> list[str]:
        sorts = [
            [f"changed: {self._change(what)}{_times(n)}" for what, n in self.changes.items()],
            [f"read: {self.reads} {'call' if self.reads == 1 else 'calls'}"] * bool(self.reads),
            [
                f"refused by {rule}{_times(n)}: {self._last['refused', rule].error}"
                for rule, n in self.refusals.items()
            ],
            [
                f"failed: {'.'.join(what)}{_times(n)}: {self._last['failed', what].error}"
                for what, n in self.failures.items()
            ],
            [f"outcome unknown: {'.'.join(what)}{_times(n)}" for what, n in self.unknown.items()],
            [f"still running: {self.running}"] * bool(self.running),
            [f"not on this receipt: {why}" for why in self.unreadable],
        ]
        lines = []
        for sort in sorts:
            lines += sort[:_MOST_LINES]
            if len(sort) > _MOST_LINES:
                lines.append(f"and {len(sort) - _MOST_LINES} more like that")
        return lines or ["no calls were made"]

    def as_json(self) -> Values:
        def by_method(counts: Counter[tuple[str, str]]) -> list[Values]:
            return [{"thing": t, "method": m, "count": n} for (t, m), n in counts.items()]

        return {
            "changes": by_method(self.changes),
            "reads": self.reads,
            "refusals": dict(self.refusals),
            "failures": by_method(self.failures),
            "unknown": by_method(self.unknown),
            "running": self.running,
            "lines": self.lines(),
        }

    def _change(self, what: tuple[str, str]) -> str:
        args = "..." if what in self._varied else spell_args(self._last["ok", what].args)
        return f"{'.'.join(what)}({args})"


def spell_args(args_json: str) -> str:
    if args_json == PRUNED:
        return "<pruned>"
    args = json.loads(args_json or "null") or {}
    text = ", ".join(f"{k}={json.dumps(v, ensure_ascii=False)}" for k, v in args.items())
    return text if len(text) <= _LONGEST_CALL else text[: _LONGEST_CALL - 3] + "..."


def _times(count: int) -> str:
    return f", {count} times" if count > 1 else ""
