"""Where interfaces come from: our own `.capnp` files, and the binary nodes that peers send.

Schema source is never taken from a peer, because a bad file is fatal to pycapnp. So are loading
one file under two spellings, and using a schema after its parser or loader has been collected.
"""

import functools
import importlib.util
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import capnp

from vats.errors import Failed
from vats.interfaces import Interface
from vats.rpc.reflection import Reflector

MAX_FOREIGN_SCHEMAS = 1000  # Each is kept for the life of the process.

_parser = capnp.SchemaParser()
_foreign: dict[tuple[int, tuple[bytes, ...]], tuple[Any, Interface]] = {}


@functools.cache
def _folder() -> Path:
    spec = importlib.util.find_spec("vats.schema")
    assert spec is not None and spec.origin is not None
    return Path(spec.origin).resolve().parent


@functools.cache
def _parse(path: Path) -> Any:
    return _parser.load(str(path), imports=[str(_folder().parent), str(_package().parent)])


@functools.cache
def _package() -> Path:
    return Path(capnp.__file__).resolve().parent


@functools.cache
def _declarations() -> dict[str, Any]:
    """The top-level declarations of all our files, whose names are unique."""
    files = [_parse(path).schema for path in sorted(_folder().glob("*.capnp"))]
    return {
        nested.name: file.get_nested(nested.name)
        for file in files
        for nested in file.node.nestedNodes
    }


def _reflector() -> Reflector:
    return Reflector({id_: name for name, id_ in annotation_ids().items()})


@functools.cache
def annotation_ids() -> dict[str, int]:
    found = _declarations().items()
    return {name: each.node.id for name, each in found if each.node._which_str() == "annotation"}


def node_type() -> Any:
    return _parse(_package() / "schema.capnp").Node


@functools.cache
def builtin(name: str) -> Interface:
    return _reflector().root(_declarations()[name].as_interface())


def constant(name: str) -> Any:
    return _declarations()[name].as_const_value()


def from_trusted_file(path: Path, name: str) -> Interface:
    """An interface from source that is known to compile: one that does not ends the process."""
    return _reflector().root(_parse(path.resolve()).schema.get_nested(name).as_interface())


def interfaces_in(trusted: Path) -> list[str]:
    file = _parse(trusted.resolve()).schema
    names = (nested.name for nested in file.node.nestedNodes)
    return [name for name in names if file.get_nested(name).node._which_str() == "interface"]


def from_nodes(interface_id: int, nodes: Sequence[bytes]) -> Interface:
    """The interface that a peer described. One of our own ids always means our own schema."""
    for name, declaration in _declarations().items():
        if declaration.node.id == interface_id and declaration.get_proto().isInterface:
            return builtin(name)
    bundle = (interface_id, tuple(nodes))
    if bundle not in _foreign:
        if len(_foreign) >= MAX_FOREIGN_SCHEMAS:
            raise Failed("this process has loaded too many schemas; restart it")
        try:
            _foreign[bundle] = _load(*bundle)
        except (capnp.KjException, ValueError, LookupError, RecursionError):
            raise Failed("the vat described its thing with a broken schema") from None
    return _foreign[bundle][1]


def _load(interface_id: int, nodes: tuple[bytes, ...]) -> tuple[Any, Interface]:
    loader, kinds = capnp.SchemaLoader(), {}
    for data in nodes:
        with node_type().from_bytes(data) as node:
            kinds[node.id] = node._which_str()
            loader.load_dynamic(node)
    if kinds[interface_id] != "interface":
        raise ValueError("not an interface")
    reflector = _reflector()
    interface = reflector.root(loader.get(interface_id).as_interface())
    if not reflector.nodes.keys() <= kinds.keys():  # The loader fills gaps with empty types.
        raise ValueError("a node is missing")
    return loader, interface
