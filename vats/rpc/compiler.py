"""Compiles an owner's `.capnp` file. That is done in a process of its own, since a bad one is
fatal to pycapnp."""

import pickle
import re
import sys
from pathlib import Path

import trio

from vats.errors import Failed
from vats.interfaces import Interface
from vats.rpc import schemas


async def compiled(given: str) -> Interface:
    """`given` is FILE:INTERFACE, or FILE alone for its first interface."""
    file, name = (given, "") if given.endswith(".capnp") else given.rpartition(":")[::2]
    if not Path(file).is_file():
        raise Failed(f"there is no schema {file or given}; give FILE.capnp or FILE.capnp:Interface")
    command = [sys.executable, "-P", "-m", __name__, file, name]
    done = await trio.run_process(command, capture_stdout=True, capture_stderr=True, check=False)
    if done.returncode:
        said = done.stderr.decode(errors="replace")
        cause = re.search(r"(\S+\.capnp:\d+.*)", said) or re.search(r"(.*)\s*$", said)
        raise Failed(f"{file} does not compile: {cause[1] if cause else ''}")
    return schemas.from_nodes(*pickle.loads(done.stdout))


def _main(file: Path, name: str) -> None:
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    names = schemas.interfaces_in(file)
    if (name := name or next(iter(names), "")) not in names:
        sys.exit(f"it has no interface {name}".strip())
    interface = schemas.from_trusted_file(file, name)
    sys.stdout.buffer.write(pickle.dumps((interface.id, interface.nodes)))


if __name__ == "__main__":
    _main(Path(sys.argv[1]), sys.argv[2])
