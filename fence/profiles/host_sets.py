"""The names that `--host` takes for several hosts at once."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Hosts:
    hosts: tuple[str, ...] = ()  # Each is HOST[:PORT].
    variables: Mapping[str, str] = field(default_factory=dict)
    read: tuple[Path, ...] = ()
    notes: tuple[str, ...] = ()


def expand_hosts(given: Sequence[str], environment: Mapping[str, str]) -> Hosts:
    """What is no set's name stays as it is."""
    return Hosts(tuple(given))
