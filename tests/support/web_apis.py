"""Web things, and what a home keeps of their traffic."""

import itertools
import sqlite3

from support.world import lend, thing

KEY = "sk-Zq81+live/7Hw&Xv0Pm3Ty=="
_names = (f"api{n}" for n in itertools.count())


async def new_api(owner, *needs):
    return await owner.new("http", next(_names), needs=needs)


async def under(owner, key, *rules):
    return await thing(owner, await lend(owner, key, *rules))


def stored_text(world):
    """Every body in the ledger, every log, and the things' records."""
    with sqlite3.connect(world.home.store) as store:
        dump = "\n".join(store.iterdump())
    files = [*world.home.log("http").parent.iterdir(), *world.home.folder("http").glob("*.json")]
    return dump + "".join(each.read_text() for each in files)
