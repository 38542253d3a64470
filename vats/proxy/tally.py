"""What a program reached and was refused, for the summary at its end."""

from collections import Counter
from dataclasses import dataclass, field

_MOST = 1000  # Different ones. A program can make up hosts for ever.


@dataclass(frozen=True)
class Refusal:
    what: str  # A host, or a method and a URL without its query. The program wrote it.
    guard: str  # The rule, or `proxy`.
    why: str
    flag: str = ""  # Of `fence exec`, that would allow it.


@dataclass
class Tally:
    reached: Counter[str] = field(default_factory=Counter)  # By host, or by an API's name.
    refused: Counter[Refusal] = field(default_factory=Counter)

    def reach(self, what: str) -> None:
        is_kept = what in self.reached or len(self.reached) < _MOST
        self.reached[what if is_kept else "other hosts"] += 1

    def refuse(self, refusal: Refusal) -> None:
        is_kept = refusal in self.refused or len(self.refused) < _MOST
        self.refused[refusal if is_kept else Refusal("others", "proxy", "too many to list")] += 1
