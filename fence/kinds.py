"""The kinds of thing, and the vat that serves each."""

from functools import partial
from pathlib import Path

import trio

from vats.files import secret_in
from vats.things.bare import Kind, bare_mark
from vats.things.mower import Factories, Mowers
from vats.things.shelf import Shelf
from vats.things.yard import Yards

VAT_OF = {"yard": "yard", "mower": "mower", "factory": "mower"}


def open_kinds(vat: str, folder: Path, sockets: Path, nursery: trio.Nursery) -> dict[str, Kind]:
    shelf = Shelf(folder / "things.sqlite")
    if vat == "yard":
        return {"yard": Yards(shelf, nursery)}
    mowers = Mowers(shelf, str(sockets), nursery, partial(bare_mark, secret_in(folder), "mower"))
    return {"mower": mowers, "factory": Factories(nursery)}
