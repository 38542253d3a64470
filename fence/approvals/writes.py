"""A folder's `write`, as a diff against the very bytes whose hash it names.

They are read from the disk. A `read` would put in the ledger a file that the loan may never see.
"""

import os
from contextlib import suppress
from pathlib import Path

import trio

from fence.approvals.arguments import diff_lines
from fence.approvals.lines import Line
from fence.owner.client import Owner
from vats.errors import FenceError
from vats.interfaces import Values
from vats.keys.redact import redact
from vats.things.folder.limits import MAX_FILE_BYTES
from vats.things.folder.reading import hash_of, is_binary
from vats.things.folder.texts import rewritten
from vats.things.folder.tree import Tree, open_file, parsed

_CONTEXT = 3


def is_overwrite(method: str, args: Values) -> bool:
    is_shaped = method == "write" and args.keys() == {"path", "text", "hash"}
    return is_shaped and all(isinstance(each, str) for each in args.values()) and args["hash"] != ""


async def change_of(owner: Owner, thing: str, args: Values, rest: str) -> list[Line]:
    """Raises FenceError, which says why there is no diff."""
    place = ""
    with suppress(FenceError):
        found = await owner.details(owner.home.keyring.get(thing))
        place = found.place if found.kind == "folder" else ""
    if not place:
        raise FenceError("no folder of that name is in your keyring")
    return await trio.to_thread.run_sync(_change, Path(place), args, rest)


def _change(top: Path, args: Values, rest: str) -> list[Line]:
    try:
        tree = Tree(top, ())
        with tree.spot(parsed(args["path"])) as spot:
            tree.plain_file(spot)
            descriptor, _ = open_file(spot)
        with os.fdopen(descriptor, "rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except (FenceError, OSError):  # Their words would have the caller's path in them.
        raise FenceError("there is no such file to read") from None
    if hash_of(data) != args["hash"]:
        raise FenceError("the file does not have the hash that the call names")
    try:
        old, new = data.decode(), rewritten(data, args["text"]).decode()
    except (UnicodeError, FenceError):
        raise FenceError("the file is not UTF-8") from None
    if is_binary(data) or old == new:
        raise FenceError("nothing would change" if old == new else "the file is binary")
    if all(each.count("\n") == each.count("\r\n") for each in (old, new)):
        old, new = old.replace("\r\n", "\n"), new.replace("\r\n", "\n")
    title = "text, against the file with that hash"
    title += f"; `{rest}` has the unchanged lines too" if rest else ""
    return diff_lines(title, redact(old), new, _CONTEXT if rest else None)
