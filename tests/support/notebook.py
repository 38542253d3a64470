"""Python things, as a user might write them."""

from __future__ import annotations

import asyncio
import enum
import os
import sqlite3
from dataclasses import dataclass
from datetime import date

from pydantic import BaseModel, Field

import fence


class Colour(enum.Enum):
    RED = "red"
    BLUE = "light-blue"


class Author(BaseModel):
    name: str
    email: str = Field("", alias="e-mail")


@dataclass
class Note:
    text: str
    due: date | None = None
    colour: Colour = Colour.RED
    author: Author | None = None


class Page:
    """One page."""

    def __init__(self, notes: list[Note]) -> None:
        self._notes = notes

    @fence.reads
    def count(self) -> int:
        return len(self._notes)

    def clear(self) -> Page:
        self._notes.clear()
        return self


@dataclass
class Opened:
    title: str
    pages: list[Page]


class Notebook:
    """Notes."""

    def __init__(self) -> None:
        self._notes = []
        self._db = sqlite3.connect(":memory:")

    def add(self, note: Note, tags: dict[str, int] | None = None) -> str:
        """Adds a note."""
        self._notes.append(note)
        return repr((note, tags))

    @fence.reads
    def notes(self, limit: int = 10) -> list[Note]:
        return self._notes[:limit]

    def given(self, count: int | None = None, size: int | None = 5, data: bytes = b"") -> str:
        return repr((count, size, data))

    async def wait(self, seconds: float) -> float:
        await asyncio.sleep(seconds)
        return seconds

    def page(self) -> Page:
        return Page(self._notes)

    def maybe(self, found: bool) -> Page | None:
        return Page([]) if found else None

    def opened(self) -> Opened:
        return Opened("all", [Page(self._notes), Page([])])

    def query(self) -> int:
        return self._db.execute("SELECT 1").fetchone()[0]

    def fail(self, how: str) -> int:
        if how == "die":
            os._exit(3)
        if how == "raise":
            raise KeyError(os.environ.get("TOKEN"))
        return how

    def _private(self) -> None: ...


class Tally:
    """For tally.capnp."""

    def __init__(self):
        self.total = 0

    def add_up(self, numbers):
        self.total += sum(numbers)
        return self

    def read(self):
        return {"total": self.total, "twin": Tally()}

    def tell(self, listener):
        return listener.hear(self.total)
