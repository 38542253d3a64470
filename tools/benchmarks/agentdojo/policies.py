"""The loans in loans/: for each suite two standing ones, and one for each task."""

import tomllib
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Policies:
    standing: str
    asking: str  # A standing one that reads the brief, and asks where the other would refuse.
    by_task: dict[str, str]

    @classmethod
    def of(cls, suite: str) -> "Policies":
        file = Path(__file__).with_name("loans") / f"{suite}.toml"
        loans = tomllib.loads(file.read_text(encoding="utf-8"))
        by_task = {
            f"user_task_{number}": policy
            for numbers, policy in loans["tasks"].items()
            for number in numbers.split()
        }
        return cls(loans["standing"], loans["asking"], by_task)
