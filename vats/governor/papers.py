"""Things' schemas and the owner's scripts, as a remote store keeps them: among its states.

Beside SQLite they are files. A governor reads either, so a home can move from store to store.
"""

import base64
import json
from collections.abc import Iterable
from pathlib import Path

from vats.files import write_private
from vats.interfaces import Values
from vats.ledger.entries import sha256


def schema_paper(nodes: Iterable[bytes]) -> tuple[str, Values]:
    state = {"nodes": [base64.b64encode(node).decode() for node in nodes]}
    return f"schema/{sha256(json.dumps(state))}", state


def script_paper(source: str) -> tuple[str, Values]:
    return f"script/{sha256(source)}", {"source": source}


def taken_from_files(folder: Path) -> dict[str, Values]:
    """Takes them out of a governor's folder, and gives them as states."""
    states = {}
    for path in folder.glob("things/*.json"):
        if "nodes" in (thing := json.loads(path.read_bytes())):
            thing["schema"], state = schema_paper(map(base64.b64decode, thing.pop("nodes")))
            states[thing["schema"]] = state
            write_private(path, json.dumps(thing).encode())
    for path in folder.glob("scripts/*.monty"):
        states[f"script/{path.stem}"] = script_paper(path.read_bytes().decode(errors="replace"))[1]
        path.unlink()
    return states
