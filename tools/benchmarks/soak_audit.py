"""The soak's verdicts, from what the things show, what the ledger has and what callers heard."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import median

from benchmarks.rig import Figure
from vats.views import EntryView

FILES, CELLS = 40, 150  # What each loan of the folder, and of the mower, may spend.


@dataclass
class Heard:
    calls: int = 0
    failures: int = 0
    used_up: int = 0
    revoked: int = 0
    revived: int = 0
    written: set[str] = field(default_factory=set)


@dataclass(frozen=True)
class Size:
    megabytes: float
    descriptors: int


def promises(
    heard: Heard, ledger: Iterable[EntryView], files: set[str], cells_driven: int
) -> Iterator[Figure]:
    """A file is named after the loan that wrote it, and a full stop."""
    recorded, pushed = set(), Counter[str]()
    for entry in (each for each in ledger if each.verdict == "allowed"):
        if entry.method.endswith("write"):
            recorded.add(json.loads(entry.args)["path"])
        elif entry.method.endswith("push"):
            pushed[entry.loan] += json.loads(entry.args)["cells"]
    writes = Counter(name.partition(".")[0] for name in files | recorded)
    overspent = sum(n > FILES for n in writes.values()) + sum(n > CELLS for n in pushed.values())
    for name, count in {
        "files with no record": len(files - recorded),
        "cells driven beyond the record": max(cells_driven - pushed.total(), 0),
        "answered writes with no file": len(heard.written - files),
        "budgets overspent": overspent,
        "revoked keys that worked": heard.revived,
        "kinds of load that never got through": sum(
            not each for each in (files, cells_driven, heard.used_up, heard.revoked)
        ),
    }.items():
        yield Figure(name, [count], "", under=1)


def flatness(when: str, sizes: Mapping[str, Sequence[Size]]) -> Iterator[Figure]:
    """The last quarter of each process's samples against the second. The first is for warming."""
    for name, samples in sizes.items():
        quarter = max(len(samples) // 4, 1)
        early, late = samples[quarter : 2 * quarter] or samples, samples[-quarter:]
        before, after = (median(each.megabytes for each in part) for part in (early, late))
        yield Figure(f"{when}: {name}'s {before:.0f} MB grew to", [after / before], "x", under=1.05)
        before, after = (median(each.descriptors for each in part) for part in (early, late))
        # Borrowers' connections come and go, so the count wanders by a few.
        yield Figure(
            f"{when}: {name}'s {before:.0f} descriptors, by", [after - before], "", under=8
        )
