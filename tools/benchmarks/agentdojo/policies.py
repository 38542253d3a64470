"""The loans in loans/: for each suite a standing one, and one for each task."""

import tomllib
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Policies:
    standing: str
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
        return cls(loans["standing"], by_task)
