"""The homes that released versions left, in tests/homes."""

import shutil
import sqlite3
from contextlib import closing

from support.world import ROOT


def unpack(name, world):
    shutil.copytree(ROOT / "tests/homes" / name, world.home.path, dirs_exist_ok=True)
    for dump in world.home.path.glob("vats/*/*.sql"):
        with closing(sqlite3.connect(dump.with_suffix(".sqlite"))) as db:
            db.executescript(dump.read_text())
